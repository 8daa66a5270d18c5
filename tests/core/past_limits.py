"""Write a model of each format that is just past a limit. Each function returns its path.

They run in the capped process, which has imported the frameworks already.
"""

import json
import struct
import zipfile
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from modelfix.formats.mxnet.importer.params import V2
from tests.each_format import keras_architecture, sound_model
from tests.onnx_support import model as onnx_model
from tests.onnx_support import write


def _sparse_file(name, start, size):
    with Path(name).open("wb") as file:
        file.write(start)
        file.truncate(size)
    return name


def _factors(count):
    """Return two sizes with this product."""
    first = next(n for n in range(2, count + 1) if count % n == 0)
    return first, count // first


def _doublings(count, overhead):
    """Return the levels of doubling functions to call, and the plain nodes that make up the rest.

    `overhead` is what a function's body holds beside its two calls, or its one operator.
    """
    sizes = [1 + overhead]
    while 2 * sizes[-1] + 2 + overhead < count:
        sizes.append(2 * sizes[-1] + 2 + overhead)
    levels = []
    for level in reversed(range(len(sizes))):
        while sizes[level] + 1 <= count:
            levels.append(level)
            count -= sizes[level] + 1
    return levels, count


# MXNet


def mxnet_bytes(size):
    return _sparse_file("model.json", b'{"nodes": [', size)


def mxnet_nodes(count):
    holder = {
        "op": "_foreach",
        "name": "loop",
        "subgraphs": [{"nodes": [0] * (count - 1), "heads": []}],
    }
    Path("model.json").write_text(json.dumps({"nodes": [holder], "heads": [[0, 0]]}))
    return "model.json"


def mxnet_levels(count):
    document = {"nodes": [{"op": "null", "name": "data", "inputs": []}], "heads": [[0, 0]]}
    for _ in range(count):
        holder = {"op": "_holder", "name": "holder", "inputs": [], "subgraphs": [document]}
        document = {"nodes": [holder], "heads": [[0, 0]]}
    Path("model.json").write_text(json.dumps(document))
    return "model.json"


def mxnet_weights(count):
    graph, weights = sound_model("mxnet")
    weights.write_bytes(struct.pack("<3Q", 0x112, 0, count) + bytes(4096))
    return graph


def mxnet_values(count):
    graph, weights = sound_model("mxnet")
    rows, columns = _factors(count)
    empty_rows = struct.pack(
        "<Ii i2q i2q 3i 2iq", V2, 1, 2, 0, columns, 2, rows, columns, 1, 0, 0, 6, 1, 0
    )
    weights.write_bytes(
        struct.pack("<3Q", 0x112, 0, 1) + empty_rows + struct.pack("<2Q", 1, 1) + b"w"
    )
    return graph


def _symbol(*operators):
    """Write a graph of the input `x` and these operators, each with its attributes and inputs."""
    nodes = [{"op": "null", "name": "x", "inputs": [], "attrs": {}}]
    for op, attributes, inputs in operators:
        stated = {key: str(value) for key, value in attributes.items()}
        edges = [[each, 0, 0] for each in inputs]
        nodes.append({"op": op, "name": op.lower(), "attrs": stated, "inputs": edges})
    Path("model.json").write_text(json.dumps({"nodes": nodes, "heads": [[len(operators), 0, 0]]}))
    return "model.json"


def mxnet_operator(op, **attributes):
    return _symbol((op, attributes, [0]))


def mxnet_constant(op, **attributes):
    return _symbol((op, attributes, []), ("sum", {}, [1]), ("broadcast_add", {}, [0, 2]))


# ONNX


def onnx_bytes(size):
    return _sparse_file("model.onnx", b"\x08\x08", size)


def _plain():
    return onnx_model("(float[2] x) => (float[2] y) { y = Neg(x) }")


def _with_functions(bodies, calls, plain=0):
    """Write functions f0, f1..., each a chain of operators, and a graph that calls some."""

    def chain(operators):
        names = ["x", *(f"t{number}" for number in range(len(operators) - 1)), "y"]
        return [
            helper.make_node(op, names[n : n + 1], [names[n + 1]], domain="own" * (op != "Neg"))
            for n, op in enumerate(operators)
        ]

    proto = _plain()
    proto.opset_import.add(domain="own", version=1)
    for number, body in enumerate(bodies):
        nodes, imports = chain(body), proto.opset_import
        proto.functions.append(
            helper.make_function("own", f"f{number}", ["x"], ["y"], nodes, imports)
        )
    del proto.graph.node[:]
    proto.graph.node.extend(chain([f"f{level}" for level in calls] + ["Neg"] * plain))
    return write(proto)


def onnx_doubling(functions, calls=None, plain=0):
    bodies = [["Neg"], *([f"f{level}"] * 2 for level in range(functions - 1))]
    return _with_functions(bodies, calls or [functions - 1], plain)


def onnx_inlined_nodes(count):
    levels, plain = _doublings(count, 0)
    return onnx_doubling(levels[0] + 1, levels, plain)


def onnx_call_levels(count):
    return _with_functions([["Neg"], *([f"f{level}"] for level in range(count - 1))], [count - 1])


def onnx_recursion():
    return _with_functions([["f1"], ["Neg", "f0"]], [1])


def _repeated(field, count):
    """Write the plain model with one of its graph's fields so many times more, on the wire."""
    return _wrapped(
        _plain().SerializeToString(), 7, onnx.GraphProto(**field).SerializeToString() * count
    )


def _wrapped(start, number, content):
    """Return a message's bytes with one more field. Protobuf would refuse to nest it so deep."""
    length, size = len(content), bytearray()
    while length > 127:
        size.append(length & 127 | 128)
        length >>= 7
    return start + bytes([number << 3 | 2, *size, length]) + content


def _onnx_file(content):
    Path("model.onnx").write_bytes(content)
    return "model.onnx"


def onnx_nodes(count):
    return _onnx_file(_repeated({"node": [{"op_type": "Neg"}]}, count - 1))


def onnx_weights(count):
    return _onnx_file(_repeated({"initializer": [{"name": "w"}]}, count))


def onnx_levels(count):
    def graph(level, nodes):
        result = helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, [2])
        return helper.make_graph(nodes, "g", [], [result]).SerializeToString()

    def leaf(level):
        return graph(level, [helper.make_node("Neg", ["x"], [f"y{level}"])])

    inner = leaf(count)
    for level in reversed(range(count)):
        node = helper.make_node("If", ["on"], [f"y{level}"]).SerializeToString()
        for name, branch in (("then_branch", inner), ("else_branch", leaf(level + 1))):
            start = onnx.AttributeProto(name=name, type="GRAPH").SerializeToString()
            node = _wrapped(node, 5, _wrapped(start, 6, branch))
        inner = _wrapped(graph(level, []), 1, node)
    shell = onnx_model("(float[2] x, bool on) => () { unused = Neg(x) }")
    return _onnx_file(_wrapped(shell.SerializeToString(), 7, inner))


def onnx_values(count):
    proto = _plain()
    values, indices = (
        helper.make_tensor(name, kind, [1], [1]) for name, kind in (("w", 1), ("", 7))
    )
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [count]))
    return write(proto)


# TensorFlow


def tensorflow_bytes(size):
    return _sparse_file("model.pb", b"\n\x03\n\x01x", size)


def _graph_def(text):
    import tensorflow as tf
    from google.protobuf import text_format

    fed = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    graph = text_format.Parse(f"{fed} {text}", tf.compat.v1.GraphDef())
    Path("model.pb").write_bytes(graph.SerializeToString())
    return "model.pb"


_FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def _chain(field, operators, port):
    """Return the text of nodes that each read the one before, and the name of the last result."""
    last, lines = "x", []
    for number, op in enumerate(operators):
        details = f'input: "{last}" {_FLOAT * (op == "Neg")}'
        if op.startswith("If "):
            branch = f'value {{ func {{ name: "{op[3:]}" }} }}'
            op, details = "If", f'{details} input: "{last}" attr {{ key: "then_branch" {branch} }}'
        lines.append(f'{field} {{ name: "n{number}" op: "{op}" {details} }}')
        last = f"n{number}" + port.format("output" if op == "If" else "y")
    return " ".join(lines), last


def _with_library(bodies, operators):
    functions = []
    for number, body in enumerate(bodies):
        nodes, last = _chain("node_def", body, ":{}:0")
        ends = 'input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT }'
        signature = f'signature {{ name: "f{number}" {ends} }}'
        functions.append(f'function {{ {signature} {nodes} ret {{ key: "y" value: "{last}" }} }}')
    return _graph_def(f"{_chain('node', operators, '')[0]} library {{ {' '.join(functions)} }}")


def tensorflow_inlined_nodes(count):
    levels, plain = _doublings(count - 1, 1)  # The placeholder is a node, and so is an argument.
    bodies = [["Neg"], *([f"f{level}"] * 2 for level in range(levels[0]))]
    return _with_library(bodies, [f"f{level}" for level in levels] + ["Neg"] * plain)


def tensorflow_call_levels(count):
    return _with_library([["Neg"], *([f"f{n}"] for n in range(count - 1))], [f"f{count - 1}"])


def tensorflow_levels(count):
    return _with_library([["Neg"], *([f"If f{n}"] for n in range(count - 1))], [f"If f{count - 1}"])


def tensorflow_recursion():
    return _with_library([["f1"], ["Neg", "f0"]], ["f1"])


def tensorflow_nodes(count):
    Path("model.pb").write_bytes(b"\n\x08\n\x01x\x12\x03Neg" * count)
    return "model.pb"


def _save(prefix, names, slices, tensors):
    import tensorflow as tf

    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)


def tensorflow_weights(count):
    import tensorflow as tf

    graph, _ = sound_model("checkpoint")
    # In parts, since one call with so many tensors would pass the cap on memory.
    parts = {f"part{start}": range(start, count)[:50_000] for start in range(0, count, 50_000)}
    for prefix, numbers in parts.items():
        _save(prefix, [*map(str, numbers)], [""] * len(numbers), [tf.constant(1.0)] * len(numbers))
    next(Path("model").glob("*.data-*")).unlink()
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[*parts], destination_prefix="model/model.ckpt", delete_old_dirs=False
    )
    return graph


def tensorflow_values(count):
    """One slice of a partitioned variable states the shape of the whole."""
    graph, _ = sound_model("checkpoint")
    _save("model/model.ckpt", ["w"], [f"{count} 0,1"], [[1.0]])
    return graph


TENSORFLOW_EXPANSIONS = ["Fill", "BroadcastTo", "Tile", "Range", "OneHot", "Pad"]


def tensorflow_expansion(operator):
    """Write a graph that multiplies its input by 10**9 constant values, made by this operator."""
    import numpy as np
    import tensorflow as tf

    count, raw, row = 10**9, tf.raw_ops, np.arange(40_000, dtype="float32")
    with tf.Graph().as_default() as graph:
        constant = {
            "Fill": lambda: raw.Fill(dims=[count], value=2.0),
            "Const": lambda: tf.constant(2.0, shape=[count]),
            "BroadcastTo": lambda: raw.BroadcastTo(input=[1.0, 2.0], shape=[count // 2, 2]),
            "Tile": lambda: raw.Tile(input=[1.0, 2.0], multiples=[count // 2]),
            "Range": lambda: raw.Range(start=0.0, limit=float(count), delta=1.0),
            "OneHot": lambda: raw.OneHot(indices=[1], depth=count, on_value=1.0, off_value=0.0),
            "Pad": lambda: raw.Pad(input=[1.0], paddings=[[0, count]]),
            "AddV2": lambda: raw.AddV2(x=row[:, None], y=row[None]),
        }[operator]()
        raw.Mul(x=tf.compat.v1.placeholder(tf.float32, [1], "x"), y=constant, name="y")
    Path("model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return "model.pb"


# Keras


def keras_bytes(size):
    return _sparse_file("model.json", b'{"class_name": "Sequential", ', size)


def _keras_zip(further):
    """Write a `.keras` zip with further members, which claim these sizes."""
    with zipfile.ZipFile("model.keras", "w") as archive:
        for name, size in ({"metadata.json": 0, "config.json": 0} | further).items():
            archive.writestr(name, "")
            archive.getinfo(name).file_size = size
    return "model.keras"


def keras_zipped_bytes(size):
    return _keras_zip({"config.json": size})


def keras_members(count):
    return _keras_zip({f"assets/{number}": 0 for number in range(count - 2)})


def keras_unpacked_bytes(size):
    return _keras_zip({"model.weights.h5": size})


def _keras(architecture):
    path, _ = sound_model("keras")
    path.write_text(json.dumps(architecture))
    return path


def keras_nodes(count):
    return _keras(keras_architecture(*[0] * (count - 1)))


def keras_levels(count):
    architecture = keras_architecture()
    for _ in range(count - 1):
        architecture = keras_architecture(architecture)
    return _keras(architecture)


def keras_doubling(levels):
    """Write models that each hold the one before, and call it twice."""
    inner = {"class_name": "ReLU", "config": {"name": "inner"}}
    for _ in range(levels):
        first = 1 if inner["class_name"] == "Functional" else 0
        fed = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 3]}}
        calls = [[["x", 0, 0, {}]], [["inner", first, 0, {}]]]
        config = {
            "name": "inner",
            "layers": [fed, inner | {"inbound_nodes": calls}],
            "input_layers": [["x", 0, 0]],
            "output_layers": [["inner", first + 1, 0]],
        }
        inner = {"class_name": "Functional", "config": config}
    return _keras(keras_architecture(inner))


def keras_wrappers(levels):
    """Write Bidirectionals inside each other. Each stands for two copies of what it holds."""
    inner = {"class_name": "ReLU", "config": {"name": "inner"}}
    for _ in range(levels):
        inner = {"class_name": "Bidirectional", "config": {"name": "both", "layer": inner}}
    return _keras(keras_architecture(inner))


def keras_called_nodes(count):
    """Write a model that calls another a thousand times, or so, and has `count` nodes in line."""
    calls, plain = divmod(count - 1, 1001)  # The input is a node, and so is each call.
    relu = {"class_name": "ReLU", "config": {}}
    fed, inner = keras_architecture()["config"]["layers"][0], keras_architecture(*[relu] * 1000)
    read = [[["x", 0, 0, {}]]]
    layers = [fed, inner | {"inbound_nodes": read * calls}]
    layers.append(relu | {"name": "plain", "inbound_nodes": read * plain})
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["model", 1, 0]]}
    return _keras({"class_name": "Functional", "config": {"layers": layers, **ends}})


def keras_attribute_bytes(size):
    import h5py

    with h5py.File("model.h5", "w") as file:
        file.attrs["model_config"] = "{".ljust(size)
    return "model.h5"


def keras_folder_loop():
    """Write weights of Keras 3 in which a folder holds itself, twice."""
    import h5py

    path, weights = sound_model("keras")
    with h5py.File(weights, "w") as file:
        file.create_group("vars")
        file["layers/a"] = file["layers/b"] = file.create_group("layers")
    return path


def keras_weights(count):
    import h5py
    import numpy as np

    path, weights = sound_model("keras")
    layers, each = _factors(count)
    with h5py.File(weights, "w", libver="latest") as file:
        file.attrs.update(layer_names=["fc"] * layers, backend="tensorflow", keras_version="2.13.1")
        file["fc/w"] = np.ones((3, 2), "float32")
        file["fc"].attrs["weight_names"] = np.full(each, b"w")
    return path


def keras_values(count):
    import h5py

    path, weights = sound_model("keras")
    with h5py.File(weights, "r+") as file:
        del file["fc/fc/kernel:0"]
        file.create_dataset("fc/fc/kernel:0", _factors(count), "float32", chunks=(1, 1))
    return path
