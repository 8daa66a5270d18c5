"""The commands of the command line, one a file: flags in, report out.

They hold no logic. `core.options` declares the flags, and `api` does the work.
"""
