"""Faults to plant in the decisions and repairs, in one module for each format.

test_planted_faults.py imports every module here, and runs its cases.
"""

CASES = {}


def case(target, fault):
    """`fault` gets the real function and its arguments. The decorated function writes a model."""

    def register(build):
        CASES[build.__name__] = target, fault, build
        return build

    return register


def then(change):
    """A fault that changes what the real function returns."""
    return lambda real, *given, **named: change(real(*given, **named), *given)


def after(change):
    """A fault that damages the model after a transform has run."""

    def fault(real, model, *given, **named):
        yield from real(model, *given, **named)
        change(model)

    return fault


def named(graph, name):
    return next(node for node in graph.nodes if node.name == name)


def swap_two_weights(model):
    weighted = [node for node in model.graph.variables if node.weight]
    one, other, *_ = (node for node in weighted if node.weight.shape == weighted[0].weight.shape)
    one.weight, other.weight = other.weight, one.weight
