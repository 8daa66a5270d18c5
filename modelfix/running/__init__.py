"""Run a command on many models: find them, start processes, resume, and place the results.

The work on one model is the `pipeline`'s. `gate` is the same for `validate`, which has two models.
"""
