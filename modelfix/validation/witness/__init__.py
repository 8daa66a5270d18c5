"""After a mismatch, find the smallest input that shows it, and say in words what triggers it.

`smallest` is the entry. It runs `experiments` on the sizes and the values of a failing sample.
"""
