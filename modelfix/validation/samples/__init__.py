"""Choose the inputs to try, and measure what they reached.

The sizes and values follow from what `graphs` reads in the export and its source.
"""
