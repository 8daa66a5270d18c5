"""Small models, written and run by the releases of Keras whose files modelfix repairs.

All modules here but `recorded` also run on Python 3.6.
"""
