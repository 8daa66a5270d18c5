"""Real Keras as the reference: Keras 3 for its own files, and `tf-keras` for all older ones.

`reference` is the entry. `configs`, `keras1` and `wiring` edit the stored architecture so that
Keras can build it, `weights` fills it, and `meanings` gives layers the behaviour that they had in
the release that wrote them. `bytecode`, `lambdas` and `functions` translate Lambda layers.
"""
