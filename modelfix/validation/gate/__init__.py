"""Match another tool's export with its source: which input and output is which, at what sizes.

`running.gate` uses this for `validate`. Nothing is repaired.
"""
