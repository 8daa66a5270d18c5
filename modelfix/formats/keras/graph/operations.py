"""The operations of Keras 3 that modelfix knows, by the module that Keras 3 names for each."""

from typing import Any

from modelfix.formats.keras.graph.records import TENSORFLOW, Layer

_CLASSES = {
    "numpy": """
        Abs Absolute Add All Amax Amin Any Arange Arccos Arccosh Arcsin Arcsinh Arctan Arctanh
        Argmax Argmin BroadcastTo Ceil Clip Concatenate Copy Cos Cosh Cumsum Divide DivideNoNan Dot
        Einsum Equal Exp ExpandDims Expm1 Flip Floor FloorDivide Full FullLike GetItem Greater
        GreaterEqual Isnan Less LessEqual Log Log10 Log1p Log2 LogicalAnd LogicalNot LogicalOr
        LogicalXor Matmul Max Maximum Mean Min Minimum Mod Moveaxis Multiply Negative NotEqual
        OnesLike Pad Power Prod Reciprocal Repeat Reshape Roll Round Sign Sin Sinh Split Sqrt Square
        Squeeze Stack Std Subtract Sum Swapaxes Take TakeAlongAxis Tan Tanh Tensordot Tile Transpose
        Tril Triu TrueDivide Var Where ZerosLike
    """,
    "nn": """
        AveragePool Celu DepthToSpace Elu Gelu Glu HardShrink HardSigmoid HardSilu HardTanh
        LeakyRelu LogSigmoid LogSoftmax MaxPool Normalize OneHot Relu Relu6 Selu Sigmoid Silu
        SoftShrink Softmax Softplus Softsign SpaceToDepth SparsePlus SparseSigmoid Squareplus
        TanhShrink
    """,
    "core": "Cast ConvertToTensor StopGradient Unstack",
    "math": "Erf Logsumexp Rsqrt TopK",
    "image": "ExtractPatches RGBToGrayscale Resize",
    "linalg": "Norm",
}
_MODULES = {name: module for module, names in _CLASSES.items() for name in names.split()}


def module_of(class_name: str) -> str | None:
    """Return the module of an operation's class in Keras 3, or None for another class."""
    return f"keras.src.ops.{_MODULES[class_name]}" if class_name in _MODULES else None


def operation(class_name: str, **config: Any) -> Layer:
    """Return an operation. One that Keras 3 lacks can be exported, but not written back."""
    return Layer(class_name, config, module_of(class_name) or TENSORFLOW)
