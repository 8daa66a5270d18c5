"""Keep an export to the types for which onnxruntime has kernels. ONNX itself allows more."""

from collections.abc import Sequence
from typing import Any

from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Tensor, Unsupported

# For operators that lack some: their types on the CPU, beside float32.
_TYPES_BY_GROUP = {
    "float16": """
        Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf LeakyRelu
        LRN PRelu Selu Sinh Softplus Softsign Tan
    """,
    "float64": "IsInf",
    "float16 float64": "DepthToSpace Gemm SpaceToDepth",
    "float16 float64 int8 uint8": "MaxPool",
    "float64 int32 int64": "Range",
    "float16 float64 int32 int64": """
        ArgMax ArgMin CumSum Einsum Neg Pow ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        TopK Trilu
    """,
    "float16 float64 int32 int64 str": "Where",
    "float16 float64 int32 int64 uint64": """
        Add Clip Div Greater GreaterOrEqual Less LessOrEqual MatMul Max Min Mul Sub
    """,
    "float16 float64 int32 int64 uint64 bool str": "Equal",
    "float16 float64 int8 uint8 int32 int64 uint64 bool": "Pad",
    "float16 int32 int64 uint8 bool": "NonZero",
}
_TYPES = {
    op: {"float32", *types.split()} for types, ops in _TYPES_BY_GROUP.items() for op in ops.split()
}
# The types that hold every value of a type, the narrowest first.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), ("int32", "float32")),
    "int32": ("float64",),
    "uint32": ("int64", "float64"),
    "float16": ("float32",),
}


def has_kernel(op: str, dtype: str) -> bool:
    """Return whether onnxruntime runs an operator on this type as it is."""
    return op not in _TYPES or dtype in _TYPES[op]


class WideningBuilder(Builder):
    """A builder that computes in a wider type where onnxruntime lacks an operator for a type.

    It raises `Unsupported` if no type is wide enough.
    """

    def multi(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[tuple[Sequence[Dim], str]],
        **attributes: Any,
    ) -> list[Tensor]:
        first = int(op == "Where")  # Its first input is the condition.
        data = inputs[first] if op in _TYPES else None
        if data is None or data.dtype in _TYPES[op]:
            return super().multi(op, inputs, outputs, **attributes)
        narrow = data.dtype
        wide = next((each for each in _WIDER.get(narrow, ()) if each in _TYPES[op]), None)
        if wide is None:
            raise Unsupported(f"onnxruntime has no {op} for {narrow}")
        # The second input of these is no data, whatever its type.
        kept = {0} if first else {1} if op in ("CumSum", "Trilu") else set()
        widened = [
            x.cast(wide) if x and x.dtype == narrow and place not in kept else x
            for place, x in enumerate(inputs)
        ]
        compares = op.startswith(("Less", "Greater", "Equal"))
        kinds = [(s, wide if dtype == narrow and not compares else dtype) for s, dtype in outputs]
        results = super().multi(op, widened, kinds, **attributes)
        return [result.cast(dtype) for result, (_, dtype) in zip(results, outputs, strict=True)]
