"""Build one layer in real Keras, and trace a call of it. This runs in a child process."""

import inspect
import re
import tempfile
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from modelfix.core.imports import import_quickly
from modelfix.formats.keras.graph.encoding import plain
from modelfix.formats.keras.importer.keyed_weights import snake_case
from modelfix.validation.child import Arrays, ChildError, Facts

# Keys of old configs that the base class of today's layers refuses.
_INPUT_KEYS = ("batch_input_shape", "input_dtype")
_LONGEST_REASON = 400


def work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Return the names of the user's objects or, if the job has a layer, that layer's graph.

    The first array is the serialised GraphDef, and the others are the values of its `variables`.
    """
    keras, objects = _loaded(job["major"], job["module"])
    if "layer" not in job:
        return {"names": [*objects]}, []
    try:
        with keras.utils.custom_object_scope(objects):
            layer = _built(job["layer"], keras, objects)
            _traced(layer, job)  # The first call makes the weights.
            _load_weights(layer, samples[0], job.get("paths"), keras)
            return _exported(*_traced(layer, job))
    except ChildError:
        raise
    except Exception as error:
        # Keras puts the name of the layer, a traceback and the arguments around the cause.
        text = re.sub(r"\x1b\[\d+m", "", str(error)).partition("\nArguments received")[0]
        text = text.partition("\nCall arguments received")[0].strip()[-_LONGEST_REASON:]
        raise ChildError(f"tracing it raised {type(error).__name__}: {text}") from None


@cache
def _loaded(major: int, module: str | None) -> tuple[Any, dict[str, Any]]:
    """Return Keras and the user's objects, which mean the same here as in the reference."""
    import_quickly("tensorflow")
    from modelfix.validation.references.keras.building import user_objects
    from modelfix.validation.references.keras.running import keras_for

    keras = keras_for(major)
    defined = user_objects(module, keras)
    objects = {**keras.utils.get_custom_objects(), **defined} if module else {}
    return keras, {name: value for name, value in objects.items() if callable(value)}


def _built(described: Facts, keras: Any, objects: Facts) -> Any:
    kind, own = described["class_name"], objects.get(described["users_name"])
    config = {k: v for k, v in plain(described["config"]).items() if k not in _INPUT_KEYS}
    if kind in ("Lambda", "Merge", "function"):
        arguments, dtype = config.get("arguments") or {}, config.get("dtype")
        return keras.layers.Lambda(own, arguments=arguments, dtype=dtype)
    if own:
        return own.from_config(config)
    if kind == "TFOpLambda":
        return attrgetter(config["function"])(import_quickly("tensorflow"))
    made = getattr(
        import_module(described["module"]) if described["module"] else keras.layers, kind
    )
    inner = {key: _built(each, keras, objects) for key, each in described["inner"].items()}
    if not inner:
        return made.from_config(config)
    if kind == "StackedRNNCells":
        return made([*inner.values()], **config)
    config.pop("num_constants", None)
    return made(**inner, **config)


def _traced(layer: Any, job: Facts) -> tuple[Any, list[tuple[int, int | None]]]:
    """Return a call as a concrete function, and which of its results are each output and mask."""
    tf = import_quickly("tensorflow")
    places: list[tuple[int, int | None]] = []

    def call(*tensors: Any) -> list[Any]:
        args, kwargs = _filled(plain(job["call"]), tensors)
        if hasattr(layer, "get_weights"):
            kwargs.setdefault("training", False)
            # The repairs pass a mask to any custom layer, since no file says which take one.
            if "mask" in kwargs and "mask" not in inspect.signature(layer.call).parameters:
                tf.nest.flatten(args)[0]._keras_mask = kwargs.pop("mask")
        outputs = tf.nest.flatten(layer(*args, **kwargs))
        results = [*map(tf.convert_to_tensor, outputs)]
        places.clear()
        for place, output in enumerate(outputs):
            mask = getattr(output, "_keras_mask", None)
            places.append((place, None if mask is None else len(results)))
            results += [] if mask is None else [mask]
        return results

    specs = [tf.TensorSpec(shape, dtype.replace("str", "string")) for dtype, shape in job["inputs"]]
    return tf.function(call, autograph=False).get_concrete_function(*specs), places


def _filled(value: Any, tensors: tuple[Any, ...]) -> Any:
    """Return a call's arguments with the tensors in their places, each with its mask."""
    match value:
        case {"tensor": int(place), "its_mask": mask}:
            if mask is not None:
                tensors[place]._keras_mask = tensors[mask]
            return tensors[place]
        case list():
            return [_filled(item, tensors) for item in value]
        case dict():
            return {key: _filled(item, tensors) for key, item in value.items()}
    return value


def _load_weights(layer: Any, arrays: Arrays, paths: list[str] | None, keras: Any) -> None:
    """Give a layer its arrays as Keras does: by their `paths` if there are any, else in order."""
    variables = [
        *getattr(layer, "trainable_weights", ()),
        *getattr(layer, "non_trainable_weights", ()),
    ]
    if paths:
        import h5py

        holder = keras.Model()
        holder.own, holder.built = layer, True
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "layer.weights.h5")
            with h5py.File(path, "w") as file:
                file.create_group("vars")
                for name, array in zip(paths, arrays, strict=True):
                    file[f"own/{name}"] = array
                # Keras 2 meets the layer as the attribute first, and Keras 3 among the `layers`.
                file[f"layers/{snake_case(type(layer).__name__)}"] = file["own"]
            holder.load_weights(str(path))
        return
    made, stored = ([tuple(each.shape) for each in side] for side in (variables, arrays))
    if made != stored:
        raise ChildError(f"its code makes weights of the shapes {made}, and the file has {stored}")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def _exported(function: Any, places: list[tuple[int, int | None]]) -> tuple[Facts, list[Arrays]]:
    """Return a function's graph, with the constants and the tables that it captured written in."""
    tf = import_quickly("tensorflow")
    graph_def = function.graph.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables = {}
    for outer, inner in function.graph.captures:
        node = nodes[inner.op.name]
        if id(outer) in by_handle:
            variables[node.name] = by_handle[id(outer)].numpy()
        elif outer.dtype != tf.resource:
            node.op = "Const"
            node.attr.pop("shape", None)
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(outer.numpy(), outer.dtype))
        else:
            _write_table(outer, node, [nodes[reader.name] for reader in inner.consumers()])
    facts = {
        "inputs": [
            x.op.name
            for x in function.inputs[: len(function.inputs) - len(function.captured_inputs)]
        ],
        "results": [y.op.name for y in function.outputs],
        "outputs": places,
        "variables": [*variables],
    }
    return facts, [[np.frombuffer(graph_def.SerializeToString(), "uint8"), *variables.values()]]


def _write_table(handle: Any, node: Any, readers: list[Any]) -> None:
    """Give a table's readers its keys and values, in the attributes that their lowerings read."""
    tf = import_quickly("tensorflow")
    lookup = next((each for each in readers if each.op == "LookupTableFindV2"), None)
    if lookup is None:
        raise ChildError("it uses a resource that is neither a variable nor a table of its own")
    types = {"Tkeys": lookup.attr["Tin"].type, "Tvalues": lookup.attr["Tout"].type}
    keys, values = (x.numpy() for x in tf.raw_ops.LookupTableExportV2(table_handle=handle, **types))
    order = keys.argsort()  # A hash table's order differs from run to run.
    node.op = "HashTableV2"
    node.ClearField("attr")
    for reader in readers:
        for key, array in (("_keys", keys), ("_values", values)):
            reader.attr[key].tensor.CopyFrom(tf.make_tensor_proto(array[order]))
