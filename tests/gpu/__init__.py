"""The checks that need a GPU: `python -m tests.gpu`. They need neither pytest nor a framework."""
