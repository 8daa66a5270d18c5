"""TensorFlow's checkpoints, SavedModels and frozen graphs.

`format` tells the pipeline about the rooms beside it. `faults` has the rules that only this format
has.
"""
