"""The reference for a source in Python: a `torch.nn.Module`, or any function of arrays.

torch is the user's own dependency. It is imported only once their code has imported it.
"""
