"""Port one Python module.

`port` is the entry point. `code`, `variables` and `flow` answer questions about the parsed module.
The other modules turn imports, calls, mpi4py and launcher variables into edits and findings.
"""
