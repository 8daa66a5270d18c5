"""Which nodes are inputs and variables, and which key each variable asks for."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from modelfix.core.findings import listed
from modelfix.core.graph import Node, Role
from modelfix.core.results import Assumption
from modelfix.formats.tensorflow.graph.calls import expanded
from modelfix.formats.tensorflow.graph.editing import ancestors
from modelfix.formats.tensorflow.graph.kinds import PLACEHOLDERS, VARIABLES
from modelfix.formats.tensorflow.graph.library import module
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.nodes import (
    SCALARS_SINCE,
    attribute,
    dtype_name,
    partial_shape,
    text,
)
from modelfix.formats.tensorflow.graph.variables import Restoration, savers

_TRAINING_STATE = re.compile(
    r"(?i).*/(Adam|Adamax|Nadam|Momentum|RMSProp|Adagrad|Adadelta|Ftrl|SGD)(_\d+)?(/.*)?"
    r"|(.*/)?(beta[12]_power|global_step)(_\d+)?|.*/ExponentialMovingAverage|.*\.OPTIMIZER_SLOT.*"
)


def describe_variables(model: TensorFlowModel, objects: Any, stated: Mapping[str, str]) -> None:
    """Set the role, dtype and shape of each variable and placeholder, and bind the weights.

    `objects` is the checkpoint's object graph, which has the variable's name for each key, or None.
    `stated` is the user's `--rename-key`.
    """
    variables = [node for node in model.graph.nodes if node.op in VARIABLES]
    model.restored = _restored(model, stated) if variables else {}
    parts, local = _collected(model.meta)
    stored = {weight.key for weight in model.weights}
    named = [each for node in (objects.nodes if objects else ()) for each in node.attributes]
    counts = Counter(each.full_name for each in named)
    object_keys = {
        each.full_name: each.checkpoint_key for each in named if counts[each.full_name] == 1
    }
    model.saved = set(model.restored)
    claimed = {restoration.key for restoration in model.restored.values()}
    for node in variables:
        is_saved = node in model.saved or not model.saved
        own = parts.get(node.name) or Restoration(text(node, "shared_name") or node.name)
        # A key that the saver has for one variable is not that of another with the same name.
        restoration = model.restored.setdefault(
            node, Restoration("") if own.key in claimed else own
        )
        node.key = restoration.key
        if node.key not in stored and object_keys.get(node.name) not in claimed:
            node.key = object_keys.get(node.name, node.key)
        is_state = node.name in local or _TRAINING_STATE.fullmatch(node.name) or not is_saved
        node.role = Role.STATE if is_state else Role.PARAMETER
        node.dtype = dtype_name(attribute(node, "dtype"))
        # A partition's notation starts with the shape of the whole tensor.
        whole = tuple(map(int, restoration.part.split()[:-1]))
        node.shape = whole or partial_shape(attribute(node, "shape"))
        if not node.shape and model.producer < SCALARS_SINCE:
            node.shape = None
    model.local_variables = {node for node in variables if node.name in local}
    for node in model.graph.nodes:
        if node.op in PLACEHOLDERS:
            node.role, node.dtype = Role.INPUT, dtype_name(attribute(node, "dtype"))
            node.shape = partial_shape(attribute(node, "shape"))
    model.bind_weights()


def _restored(model: TensorFlowModel, stated: Mapping[str, str]) -> dict[Node, Restoration]:
    """Return how each variable is restored, according to the saver that wrote the checkpoint.

    That is the saver with exactly the checkpoint's keys. Failing that, it is the one that finds the
    most of them, and among equals the graph's own. If another saver fits too and pairs them
    differently, the choice is recorded as an assumption.
    """
    graph, copies = expanded(model.graph, model.functions)
    originals = {copy: node for node, copy in copies.items()}
    restore = model.tensor(model.meta.saver_def.restore_op_name)
    own = ancestors([copies[restore.node]]) if restore else set()
    found = {
        file: {originals[v]: each for v, each in saver.items() if v in originals}
        for file, saver in savers(sorted(graph.nodes, key=lambda n: n not in own)).items()
    }
    stored = {weight.key for weight in model.weights}
    keys = {file: {each.key for each in saver.values()} for file, saver in found.items()}

    def fit(file: Node) -> tuple[bool, int, bool]:
        return keys[file] == stored, len(keys[file] & stored), file in own

    if not found:
        return {}
    best = max(found, key=lambda file: (fit(file), len(found[file])))
    chosen = found[best]
    rivals = (f for f in found if keys[f] <= stored and (f in own or fit(f) == fit(best)))
    disputed = {v for f in rivals for v, each in found[f].items() if chosen.get(v, each) != each}
    if open_keys := sorted({chosen[v].key for v in disputed} - stated.keys()):
        names = sorted(variable.name for variable in disputed)
        choice = f"{listed(names)} have the keys of the saver at {best.name}, and not another's"
        flags = tuple(word for key in open_keys for word in ("--rename-key", f"{key}={key}"))
        model.assumptions.append(Assumption(choice, flags, tuple(names)))
    return chosen


def _collected(meta: Any) -> tuple[dict[str, Restoration], set[str]]:
    """Return the slice of each partitioned variable by name, and the local variables' names."""
    read = module("core.framework.variable_pb2").VariableDef.FromString

    def variables_in(key: str) -> dict[str, Any]:
        entries = meta.collection_def[key].bytes_list.value if key in meta.collection_def else ()
        return {each.variable_name.partition(":")[0]: each for each in map(read, entries)}

    stated, local = variables_in("variables"), variables_in("local_variables")
    parts = {}
    for name, each in stated.items():
        if (info := each.save_slice_info_def).full_name:
            extents = ":".join(map("{},{}".format, info.var_offset, info.var_shape))
            notation = " ".join([*map(str, info.full_shape), extents])
            parts[name] = Restoration(info.full_name, notation)
    return parts, set(local)
