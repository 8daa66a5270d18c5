"""After a mismatch, find the smallest input that shows it, and say in words what triggers it."""
