"""Compare an export's tensors with its source's.

That covers the tolerance, what rounding can explain, and the first layer that differs.
"""
