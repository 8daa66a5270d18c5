"""The repairs that only TensorFlow models need."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from modelfix.findings import Finding, Rule
from modelfix.options import Options
from modelfix.transforms.tensorflow import (
    aliased_variables,
    byteps_names,
    device_pins,
    doubling_broadcast,
    keras_slots,
    missing_slots,
    replicas,
    stale_path,
    stale_shapes,
    strategy_collectives,
    worker_collectives,
)

# Each takes a TensorFlowModel.
Steps = list[tuple[Rule, Callable[[Any], Iterator[Finding]]]]


def transforms(options: Options) -> Steps:
    """Return the first repairs to run, each with its rule, in order."""
    steps: Steps = [
        (stale_path.RULE, stale_path.mend_path),
        (worker_collectives.RULE, partial(worker_collectives.replace_all, options=options)),
        (doubling_broadcast.RULE, doubling_broadcast.warn_of_doubling),
        (aliased_variables.RULE, partial(aliased_variables.copy_aliases, asked=options.outputs)),
        (strategy_collectives.RULE, strategy_collectives.compute_locally),
        (replicas.RULE, partial(replicas.merge_replicas, options=options)),
        (device_pins.RULE, device_pins.unpin),
        (keras_slots.RULE, keras_slots.untie_slots),
        (stale_shapes.RULE, stale_shapes.drop_stale_shapes),
    ]
    # A graph that trains on stays where it was placed.
    left_out = [device_pins.RULE] if options.keep_collectives else []
    return [(rule, apply) for rule, apply in steps if rule not in left_out]


def late_transforms(options: Options) -> Steps:
    """Return the repairs that run last, since they need the final names of nodes and weights."""
    return [
        (missing_slots.RULE, missing_slots.add_slots),
        (byteps_names.RULE, partial(byteps_names.mend_names, options=options)),
    ]
