"""Fold constants, and rewrite the operators that tf2onnx lacks or gets wrong in simpler ones."""

from collections.abc import Callable

import numpy as np

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import outer_values, prune
from modelfix.formats.tensorflow.graph.constants import Array, Constants
from modelfix.formats.tensorflow.graph.editing import (
    Editor,
    Formula,
    become_constant,
    become_stored,
    int32,
    put_in_order,
    rewire,
)
from modelfix.formats.tensorflow.graph.kinds import IDENTITIES, kinds
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute, attribute_value, dtype_name, type_of
from modelfix.formats.tensorflow.graph.shapes import LARGEST_SMALL_TENSOR
from modelfix.formats.tensorflow.graph.variables import behind_identities
from modelfix.formats.tensorflow.graph.weights import ComputedWeight, TensorWeight

Rewrite = Callable[[Formula, Node], object]

_REWRITES: dict[str, Rewrite] = {}
# Folding these would store what the runtime makes at no cost.
_EXPANDING = kinds("Fill Tile BroadcastTo ZerosLike OnesLike OneHot Range")
_LARGEST_EXPANSION = 2**16
_TINY = float(np.finfo("float32").tiny)


def simplify(graph: Graph) -> None:
    """Prepare a graph and its subgraphs for tf2onnx, in place: rewrite, fold and prune."""
    for inner in graph.with_subgraphs():
        editor = Editor(inner)
        for node in [*inner.nodes]:
            if rewrite := _REWRITES.get(node.op):
                rewrite(editor.beside(node), node)
        _split_shapes(inner)
        for node in inner.nodes:
            node.control_inputs = []
        put_in_order(inner)
    constants = Constants(gates=False)
    for inner in graph.with_subgraphs():
        _fold(inner, constants)
    # A body's small constants, such as axes, must be at hand where tf2onnx looks for them.
    for argument, value in outer_values(graph).items():
        array = constants.of(value) if value.node.op == "Const" and not value.node.weight else None
        if array is not None and not argument.node.subgraphs:
            body = next(g for g in graph.with_subgraphs() if argument.node in g.nodes)
            kept = [*body.outputs]
            rewire(body, {argument: Editor(body).beside(argument.node).constant(array)})
            body.outputs = kept
    prune(graph)


def _fold(graph: Graph, constants: Constants) -> None:
    """Replace each node that reads only constants by its value."""
    editor, moves = Editor(graph), dict[Value, Value]()
    ends = {value.node for value in graph.outputs}
    folded = set()
    for node in [*graph.nodes]:
        root = behind_identities(Value(node))
        if node.op == "Const":
            folded.add(node)
        elif node in ends:
            continue
        elif root.node in folded:
            folded.add(node)
            moves[Value(node)] = moves.get(root, root)
        elif node.inputs and all(value.node in folded for value in node.inputs):
            array = constants.of(Value(node))
            if array is None or (node.op in _EXPANDING and array.size > _LARGEST_EXPANSION):
                continue
            folded.add(node)
            for port, each in enumerate(constants.results(node)):
                moves[Value(node, port)] = _constant(
                    editor.add(Node("", f"{node.name}/value")), each
                )
    rewire(graph, moves)
    put_in_order(graph)
    for node in graph.nodes:
        weight = node.weight
        if isinstance(weight, TensorWeight) and (
            np.prod(weight.shape) <= LARGEST_SMALL_TENSOR or weight.dtype == "str"
        ):
            become_constant(node, weight.array())


def _constant(node: Node, array: Array) -> Value:
    weight = ComputedWeight("", "", array.shape, dtype_name(array.dtype), array)
    become_stored(node, weight, array.dtype, array.shape)
    return Value(node)


def _split_shapes(graph: Graph) -> None:
    """Replace each ShapeN by one Shape for each of its inputs."""
    editor, moves = Editor(graph), {}
    for node in [node for node in graph.nodes if node.op == "ShapeN"]:
        for port, value in enumerate(node.inputs):
            dtype = type_of(Value(node, port))
            moves[Value(node, port)] = editor.beside(node)("Shape", value, out_type=dtype)
    rewire(graph, moves)


def _rewrites(*ops: str) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        _REWRITES.update(dict.fromkeys(ops, rewrite))
        return rewrite

    return register


@_rewrites(*IDENTITIES - {"Identity"}, "Snapshot", "DeepCopy", "GuaranteeConst", "EnsureShape")
def _copy(make: Formula, node: Node) -> None:
    make.result("Identity", node.inputs[0])


@_rewrites("Inv", "Reciprocal")
def _reciprocal(make: Formula, node: Node) -> None:
    make.result("RealDiv", 1, *node.inputs)


@_rewrites("Log1p")
def _log1p(make: Formula, node: Node) -> None:
    """Compute log(1 + x), times a ratio that undoes the rounding of 1 + x for a small x."""
    (x,) = node.inputs
    shifted = make("AddV2", x, 1)
    kept = make("Sub", shifted, 1)
    # Where nothing was rounded the ratio is 1, also for infinity, where the division gives NaN.
    ratio = make(
        "SelectV2", make("Equal", kept, x), make.constant(1, type_of(x)), make("RealDiv", x, kept)
    )
    exact = make("Mul", make("Log", shifted), ratio)
    make.result("SelectV2", make("Equal", kept, 0), x, exact)


@_rewrites("Expm1")
def _expm1(make: Formula, node: Node) -> None:
    """Compute exp(x) - 1 as tanh(x / 2) * (exp(x) + 1), which stays precise for a small x."""
    (x,) = node.inputs
    make.result("Mul", make("Tanh", make("Mul", x, 0.5)), make("AddV2", make("Exp", x), 1))


@_rewrites("Mod", "TruncateMod")
def _remainder(make: Formula, node: Node) -> None:
    x, y = node.inputs
    make.result("Mul", make("Sign", x), make("FloorMod", make("Abs", x), make("Abs", y)))


@_rewrites("Rank")
def _rank(make: Formula, node: Node) -> None:
    make.result("Size", make("Shape", *node.inputs))


@_rewrites("L2Loss")
def _l2_loss(make: Formula, node: Node) -> None:
    squares = make("Reshape", make("Square", *node.inputs), int32([-1]))
    make.result("Mul", make("Sum", squares, int32([0])), 0.5)


@_rewrites("BatchNormWithGlobalNormalization")
def _first_batch_norm(make: Formula, node: Node) -> None:
    x, mean, variance, beta, gamma = node.inputs
    scale = make("Rsqrt", make("AddV2", variance, attribute(node, "variance_epsilon")))
    if attribute(node, "scale_after_normalization"):
        scale = make("Mul", scale, gamma)
    make.result("AddV2", make("Mul", make("Sub", x, mean), scale), beta)


@_rewrites("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(make: Formula, node: Node) -> None:
    """Set `exponential_avg_factor` to 1, which affects only the updates of the averages.

    With any other factor, tf2onnx uses the stored averages even where the node does not.
    """
    node.attributes["exponential_avg_factor"] = attribute_value(1.0)


@_rewrites("OneHot")
def _one_hot(make: Formula, node: Node) -> None:
    """Move negative indices out of range, so that they give no hot entry, as in TensorFlow.

    Such an index marks an unknown word. ONNX would count it from the end.
    """
    tf = tensorflow()
    indices, depth = (make("Cast", each, DstT=tf.int64) for each in node.inputs[:2])
    indices = make("SelectV2", make("Less", indices, 0), depth, indices)
    make.result("OneHot", indices, *node.inputs[1:], axis=attribute(node, "axis"))


@_rewrites("Bucketize")
def _bucketize(make: Formula, node: Node) -> None:
    tf = tensorflow()
    dtype = tf.float64 if type_of(node.inputs[0]) == tf.float64 else tf.float32
    x = make("ExpandDims", make("Cast", *node.inputs, DstT=dtype), int32(-1))
    passed = make(
        "LogicalNot", make("Less", x, make.constant(attribute(node, "boundaries"), dtype))
    )
    make.result("Sum", make("Cast", passed, DstT=tf.int32), int32([-1]))


@_rewrites(*(f"FakeQuantWithMinMax{end}" for end in ("Args", "Vars", "VarsPerChannel")))
def _fake_quant(make: Formula, node: Node) -> None:
    """Spell out fake quantization, in the same order of steps as TensorFlow's kernel.

    ONNX's QuantizeLinear cannot be used, because it rounds halves differently.
    """
    x, *bounds = node.inputs
    low, high = bounds or [make.constant(attribute(node, key), "float32") for key in ("min", "max")]
    first, last = int(attribute(node, "narrow_range")), 2 ** attribute(node, "num_bits") - 1
    width = make("Sub", high, low)
    step, inverse = make("RealDiv", width, last - first), make("DivNoNan", last - first, width)
    zero = make("Sub", first, make("DivNoNan", low, step))
    zero = make("Floor", make("AddV2", make("Minimum", make("Maximum", zero, first), last), 0.5))
    low, high = (make("Mul", make("Sub", end, zero), step) for end in (first, last))
    offset = make("Floor", make("AddV2", make("Mul", make("Neg", low), inverse), 0.5))
    shifted = make("Sub", make("Maximum", make("Minimum", x, high), low), low)
    scaled = make("Mul", shifted, inverse)
    if node.op.endswith("Vars"):
        scaled = make("RealDiv", shifted, make("Maximum", step, _TINY))
    steps = make("AddV2", make("Sub", scaled, offset), 0.5)
    make.result("Mul", make("Floor", steps), step)


@_rewrites("Mean")
def _mean(make: Formula, node: Node) -> None:
    """Rewrite a mean over height and width as one that keeps its axes, and a Squeeze.

    Only then can tf2onnx move a Transpose past the mean, and so remove the Transpose.
    """
    axes = Constants().of(node.inputs[1])
    if axes is not None and axes.tolist() == [1, 2] and not attribute(node, "keep_dims"):
        make.result("Squeeze", make("Mean", *node.inputs, keep_dims=True), squeeze_dims=[1, 2])


@_rewrites("Min", "Max")
def _small_integer_extreme(make: Formula, node: Node) -> None:
    dtype = type_of(node.inputs[0])
    if dtype.is_integer and dtype.size == 2:  # onnxruntime has no kernel for these.
        wide = make("Cast", node.inputs[0], DstT=tensorflow().int32)
        found = make(node.op, wide, node.inputs[1], keep_dims=attribute(node, "keep_dims"))
        make.result("Cast", found, DstT=dtype)


@_rewrites("LookupTableSizeV2")
def _table_size(make: Formula, node: Node) -> None:
    become_constant(node, attribute(node, "_keys").tensor_shape.dim[0].size, "int64")


@_rewrites("LookupTableFind", "LookupTableFindV2")
def _find(make: Formula, node: Node) -> None:
    keys, values = (tensorflow().make_ndarray(attribute(node, key)) for key in ("_keys", "_values"))
    if (default := Constants().of(node.inputs[2])) is not None:
        found = _looked_up(make, node.inputs[1], keys, values, default)
        if values.dtype == object:
            make.result("Identity", found)
        else:
            make.result("Cast", found, DstT=type_of(node.inputs[2]))


@_rewrites("Equal", "NotEqual")
def _text_equal(make: Formula, node: Node) -> None:
    """Rewrite a comparison with one constant string as a table lookup.

    ONNX's Equal takes strings only from opset 19.
    """
    tf = tensorflow()
    if type_of(node.inputs[0]) != tf.string:
        return
    for x, other in (node.inputs, node.inputs[::-1]):
        if (word := Constants().of(other)) is not None and word.shape == ():
            is_equal = node.op == "Equal"
            found = _looked_up(make, x, word.ravel(), np.array([is_equal]), np.array(not is_equal))
            make.result("Cast", found, DstT=tf.bool)
            return


def _looked_up(make: Formula, x: Value, keys: Array, values: Array, default: Array) -> Value:
    """Return the result of looking `x` up in a table, which the converter makes a LabelEncoder.

    The table goes into the attribute `_table`, in the types that LabelEncoder has.
    """
    tf = tensorflow()
    keys, values, default = (
        each.astype({"O": "object", "S": "object", "f": "float32"}.get(each.dtype.kind, "int64"))
        for each in (keys, values, default)
    )
    types = {"key_dtype": tf.as_dtype(keys.dtype), "value_dtype": tf.as_dtype(values.dtype)}
    if type_of(x) != types["key_dtype"]:
        x = make("Cast", x, DstT=types["key_dtype"])
    found = make("LookupTableFindV2", make("HashTableV2", **types), x, make.constant(default))
    found.node.attributes["_table"] = attribute_value([keys, values, default.reshape(())])
    # TensorFlow infers no shape for a lookup.
    return make("Reshape", found, make("Shape", x))
