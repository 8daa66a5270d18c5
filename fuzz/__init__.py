"""Fuzzing of the parsers that modelfix has of its own.

    python -m fuzz [TARGET...] [--runs 1000] [--seed 0]
    pip install atheris && python -m fuzz.guided TARGET [CORPUS] [-max_total_time=120]

The first is seeded, and the default tests run its first cases. The second is coverage-guided.
Mend a finding, and keep it as a test beside the parser's others.
"""
