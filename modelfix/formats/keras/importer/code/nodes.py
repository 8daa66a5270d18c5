"""Translate the TensorFlow node that a TensorFlowOpLayer holds."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from modelfix.formats.keras.importer.code.symbols import Slices, Symbol, Untranslatable
from modelfix.formats.keras.importer.code.tensorflow import TENSORFLOW, resized

# The operators whose inputs are the arguments of a function, where that has another name.
_FUNCTIONS = {
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "truediv",
    "Neg": "negative",
    "FloorDiv": "floordiv",
    "FloorMod": "mod",
    "DivNoNan": "divide_no_nan",
    "SelectV2": "where",
    "ReverseV2": "reverse",
    "Pad": "pad",
    "ArgMax": "argmax",
}
_SAME_NAMES = """
    Abs Add Exp Expm1 Log Log1p Sqrt Rsqrt Square Sign Reciprocal Sin Cos Tan Sinh Cosh Tanh Erf
    Floor Ceil Round Sigmoid LogicalNot LogicalAnd LogicalOr Maximum Minimum Equal NotEqual Less
    LessEqual Greater GreaterEqual Pow SquaredDifference Relu Relu6 Elu Selu Softplus Softsign
    Softmax LogSoftmax Identity StopGradient Shape Reshape ExpandDims Transpose Tile BroadcastTo
    Slice ZerosLike OnesLike
"""
_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def translated(node_def: Mapping[str, Any], inputs: Sequence[Any]) -> Any:
    """Return the outputs of a node, which is given as JSON, for these inputs."""
    op, f = node_def["op"], TENSORFLOW
    a = {key: _attribute(value) for key, value in node_def.get("attr", {}).items()}
    x, *rest = inputs
    if op in _SAME_NAMES.split():
        return f[re.sub("(?<=.)([A-Z])", r"_\1", op).lower()](*inputs)
    if op == "ArgMax":
        return f["argmax"](*inputs, a.get("output_type", "int64"))
    if op in _FUNCTIONS:
        return f[_FUNCTIONS[op]](*inputs)
    if op in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All"):
        return f[f"reduce_{op.lower()}"](*inputs, a.get("keep_dims"))
    corners = a.get("align_corners", False), a.get("half_pixel_centers", False)
    swaps = a.get("transpose_a") or a.get("adj_x"), a.get("transpose_b") or a.get("adj_y")
    layout = a.get("data_format", "NHWC")
    cases: dict[str, Callable[[], Any]] = {
        "AddN": lambda: f["add_n"](inputs),
        "BiasAdd": lambda: f["bias_add"](*inputs, layout),
        "Cast": lambda: f["cast"](x, a["DstT"]),
        "ConcatV2": lambda: f["concat"](inputs[:-1], inputs[-1]),
        "DepthToSpace": lambda: f["depth_to_space"](x, a["block_size"], layout),
        "SpaceToDepth": lambda: f["space_to_depth"](x, a["block_size"], layout),
        "GatherV2": lambda: f["gather"](x, rest[0], None, rest[1], a.get("batch_dims", 0)),
        "LeakyRelu": lambda: f["leaky_relu"](x, a.get("alpha", 0.2)),
        "MirrorPad": lambda: f["pad"](*inputs, a["mode"]),
        "PadV2": lambda: f["pad"](x, rest[0], "CONSTANT", rest[1]),
        "Pack": lambda: f["stack"](inputs, a.get("axis", 0)),
        "Unpack": lambda: Slices(x, a.get("axis", 0)),
        "ResizeBilinear": lambda: resized(x, rest[0], "bilinear", *corners),
        "ResizeNearestNeighbor": lambda: resized(x, rest[0], "nearest", *corners),
        "Split": lambda: f["split"](rest[0], a["num_split"], x),
        "SplitV": lambda: f["split"](*inputs),
        "Squeeze": lambda: f["squeeze"](x, a.get("squeeze_dims") or None),
        "StridedSlice": lambda: _strided_slice(x, rest, [a.get(key, 0) for key in _MASKS]),
        **dict.fromkeys(
            ("MatMul", "BatchMatMul", "BatchMatMulV2"), lambda: f["matmul"](*inputs, *swaps)
        ),
    }
    if op not in cases:
        raise Untranslatable("has no translation")
    return cases[op]()


def _attribute(written: Mapping[str, Any]) -> Any:
    match written:
        case {"i": number}:
            return int(number)
        case {"s": text}:
            return base64.b64decode(text).decode()
        case {"type": name}:
            name = name.removeprefix("DT_").lower()
            return _DTYPES.get(name, name)
        case {"list": items}:
            return [*map(int, items.get("i", ()))]
    return written.get("b", written.get("f"))


def _strided_slice(x: Symbol, bounds: Sequence[Sequence[int]], masks: Sequence[int]) -> Symbol:
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(*bounds, strict=True)):
        no_start, no_stop, is_ellipsis, is_new, shrinks = (mask >> place & 1 for mask in masks)
        if is_ellipsis or is_new:
            key.append(... if is_ellipsis else None)
        else:
            whole = slice(None if no_start else start, None if no_stop else stop, step)
            key.append(start if shrinks else whole)
    return x[tuple(key)]
