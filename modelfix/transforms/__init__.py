"""The repairs that serve every format, one rule a file, and the questions that they ask of a graph.

A transform yields findings, and knows nothing of files or terminals. After it a model can still be
trained. What it must know of a format, it asks of the `Model`.
"""
