"""Which arrays each built-in layer has, under what names, and in what order it makes them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from modelfix.formats.keras.graph.records import Layer


class WeightRole(NamedTuple):
    """One array of a layer. A name such as "query/kernel" is that of a sublayer's array."""

    name: str
    is_trainable: bool = True


_KERNEL_AND_BIAS = re.compile(
    r"Dense|Conv[123]D(Transpose)?|LocallyConnected[12]D|TimeDistributedDense"
    r"|(Atrous)?Convolution[123]D|Deconvolution2D|MaxoutDense"
)
_RECURRENT = re.compile(r"(SimpleRNN|LSTM|GRU)(Cell)?|ConvLSTM[123]D|CuDNN(LSTM|GRU)")
WITHOUT_WEIGHTS = re.compile(
    r"InputLayer|Activation|ActivityRegularization|(Leaky|Thresholded)?ReLU|ELU|Softmax|Identity"
    r"|Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot|Merge|Masking|Lambda"
    r"|Flatten|Reshape|Permute|RepeatVector|(Cropping|ZeroPadding|UpSampling)[123]D"
    r"|(Global|Adaptive)?(Max|Average)Pooling[123]D|UnitNormalization"
    r"|(Alpha|Gaussian)?Dropout|SpatialDropout[123]D|GaussianNoise"
    r"|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|InstanceMethod|InstanceProperty|AddLoss"
    r"|AddMetric|Rescaling|Resizing|CenterCrop|CategoryEncoding|Discretization|Hashing"
    r"|HashedCrossing|(Integer|String)Lookup|TextVectorization|AutoContrast|Solarization"
    r"|Equalization|AugMix|CutMix|MixUp|Mosaic|RandAugment|MelSpectrogram|MaxNumBoundingBoxes"
    r"|Random(Brightness|ColorDegeneration|ColorJitter|Contrast|Crop|ElasticTransform|Erasing|Flip"
    r"|GaussianBlur|Grayscale|Height|Hue|Invert|Perspective|Posterization|Rotation|Saturation"
    r"|Sharpness|Shear|Translation|Width|Zoom)"
    r"|TimeDistributed|Bidirectional|RNN|StackedRNNCells|Pipeline|Functional|Model|Sequential"
)
# Users give these names to classes of their own too, so only a recorded module makes them Keras's.
_OF_APPLICATIONS = {"LayerScale": ["gamma"], "StochasticDepth": [], "CustomScaleLayer": []}


def roles_of(layer: Layer, major: int) -> list[WeightRole] | None:
    """Return a layer's own arrays in a file of this major version, or None for a custom layer."""
    if layer.is_operation or WITHOUT_WEIGHTS.fullmatch(layer.class_name):
        return []
    if layer.is_of_applications and layer.class_name in _OF_APPLICATIONS:
        return [*map(WeightRole, _OF_APPLICATIONS[layer.class_name])]
    names = _keras_1(layer) if major == 1 else _later(layer)
    if names is None:
        return None
    return [WeightRole(name, name not in _STATISTICS) for name in names]


def is_custom(layer: Layer, major: int) -> bool:
    """Return whether a layer's class is not Keras's own, whatever it is called."""
    is_foreign = (layer.module or "keras").partition(".")[0] not in ("keras", "tf_keras")
    if is_foreign and not layer.is_operation:
        return True
    return roles_of(layer, major) is None


_STATISTICS = (
    *("moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev"),
    *("running_mean", "running_std", "mean", "variance", "count", "vector_u"),
)


def _present(**names: object) -> list[str]:
    return [name for name, is_there in names.items() if is_there]


def _within(sublayers: Iterable[str], names: list[str]) -> list[str]:
    return [f"{sublayer}/{name}" for sublayer in sublayers for name in names]


def _later(layer: Layer) -> list[str] | None:
    kind, get = layer.class_name, layer.config.get
    bias = _present(bias=get("use_bias", True))
    affine = _present(gamma=get("scale", True), beta=get("center", True))
    if _KERNEL_AND_BIAS.fullmatch(kind):
        return ["kernel", *bias]
    if _RECURRENT.fullmatch(kind):
        return ["kernel", "recurrent_kernel", *bias]
    match kind:
        case "DepthwiseConv1D" | "DepthwiseConv2D":
            return ["kernel", *bias]
        case "SeparableConv1D" | "SeparableConv2D":
            return ["depthwise_kernel", "pointwise_kernel", *bias]
        case "EinsumDense":
            return _present(kernel=True, bias=get("bias_axes"))
        case "Embedding":
            return ["embeddings"]
        case "ReversibleEmbedding":
            return _present(embeddings=True, reverse_embeddings=not get("tie_weights", True))
        case "PReLU":
            return ["alpha"]
        case "BatchNormalization":
            renorm = ["moving_stddev", "renorm_mean", "renorm_stddev"] if get("renorm") else []
            return [*affine, "moving_mean", "moving_variance", *renorm]
        case "LayerNormalization":
            return ["gamma"] if get("rms_scaling") else affine
        case "GroupNormalization":
            return affine
        case "RMSNormalization":
            return ["scale"]
        case "SpectralNormalization":
            return ["vector_u"]
        case "Normalization":
            return ["mean", "variance", "count"] if get("mean") is None else []
        case "Attention":
            is_concat = get("score_mode") == "concat"
            return _present(scale=get("use_scale"), concat_score_weight=is_concat)
        case "AdditiveAttention":
            return _present(scale=get("use_scale", True))
        case "MultiHeadAttention" | "GroupedQueryAttention":
            return _within(("query", "key", "value", "output"), ["kernel", *bias])
    return None


def _keras_1(layer: Layer) -> list[str] | None:
    kind, get = layer.class_name, layer.config.get
    has_bias = get("bias", True)
    if _KERNEL_AND_BIAS.fullmatch(kind):
        return _present(W=True, b=has_bias)
    is_fused = get("consume_less") == "gpu"
    match kind:
        case "SimpleRNN":
            return ["W", "U", "b"]
        case "LSTM" | "GRU" if is_fused:
            return ["W", "U", "b"]
        case "LSTM" | "GRU" | "ConvLSTM2D":
            gates = "zrh" if kind == "GRU" else "icfo"
            return [f"{array}_{gate}" for gate in gates for array in "WUb"]
        case "SeparableConvolution2D":
            return _present(depthwise_kernel=True, pointwise_kernel=True, b=has_bias)
        case "Highway":
            return _present(W=True, W_carry=True, b=has_bias, b_carry=has_bias)
        case "Embedding":
            return ["W"]
        case "PReLU":
            return ["alphas"]
        case "ParametricSoftplus":
            return ["alphas", "betas"]
        case "SReLU":
            return ["t_left", "a_left", "t_right", "a_right"]
        case "BatchNormalization":
            return ["gamma", "beta", "running_mean", "running_std"]
    return None
