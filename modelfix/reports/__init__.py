"""The reports of a result, for people and for programs. Each format has its own file.

Code belongs here if it only presents a result. It knows nothing of modelfix but `core`.
"""
