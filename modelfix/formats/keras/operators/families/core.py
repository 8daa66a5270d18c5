"""Dense layers, embeddings, masks, and the layers that do nothing at inference."""

from typing import Any

from modelfix.export.einsum import einsum
from modelfix.export.functions import gather, matmul, reduce, where
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.keras.operators.families.activations import activate
from modelfix.formats.keras.operators.registry import Activation, Masked, lowers, ranks
from modelfix.formats.keras.operators.site import Site

_AUGMENTATIONS = """
    Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur
    Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear
    Translation Width Zoom
"""


def affine(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Return `x @ kernel + bias`."""
    if x.rank == 2 and bias:
        return x.onnx.op("Gemm", x, x.like(kernel), bias, shape=(x.shape[0], kernel.shape[1]))
    y = matmul(x, kernel)
    return y + bias if bias else y


@lowers("Dense", keeps_mask=True, ignores=("use_bias",))
def dense(site: Site, x: Tensor, *, units: int, activation: Activation = None) -> Tensor:
    kernel = site.weight("kernel", (x.shape[-1], units))
    y = affine(site.floats(x), kernel, site.optional("bias", (units,)))
    return activate(site, y, activation)


@lowers("EinsumDense")
def einsum_dense(
    site: Site,
    x: Tensor,
    *,
    equation: str,
    output_shape: int | tuple[int | None, ...],
    activation: Activation = None,
    bias_axes: str | None = None,
) -> Tensor:
    operands, _, result = equation.partition("->")
    letters, kernel_letters = operands.split(",")
    stated = (output_shape,) if isinstance(output_shape, int) else output_shape
    if letters.endswith("..."):
        sizes: dict[str, Dim | None] = dict(zip(result[1:], stated, strict=False))
        sizes |= dict(zip(letters.strip("."), x.shape, strict=False))
    else:
        sizes = dict(zip(result[::-1], stated[::-1], strict=False))
        sizes |= dict(zip(letters.strip(".")[::-1], x.shape[::-1], strict=False))
    kernel = site.weight("kernel", [sizes.get(letter) or 0 for letter in kernel_letters])
    y = einsum(equation, [site.floats(x), kernel])
    if bias_axes:
        tail = result.strip(".")[min(map(result.strip(".").index, bias_axes)) :]
        shape = [(sizes[letter] or 0) if letter in bias_axes else 1 for letter in tail]
        if result.endswith("..."):
            shape += [1] * (y.rank - len(result.strip(".")))
        y = y + site.weight("bias", shape)
    return activate(site, y, activation)


@lowers("LayerScale", ignores=("init_values",))
def layer_scale(site: Site, x: Tensor, *, projection_dim: int) -> Tensor:
    return x * site.weight("gamma", (projection_dim,))


@lowers("CustomScaleLayer")
def scaled_residual(site: Site, inputs: Any, *, scale: float) -> Tensor:
    shortcut: Tensor = inputs[0]
    branch: Tensor = inputs[1]
    return shortcut + branch * scale


@lowers("Embedding")
def embedding(
    site: Site, ids: Tensor, *, input_dim: int, output_dim: int, mask_zero: bool = False
) -> Masked:
    if ids.dtype == "str":
        raise Misfit("it needs numbers")
    site.onnx.used_as(ids, "index", input_dim)
    table = site.weight("embeddings", (input_dim, output_dim))
    whole = ids if ids.dtype in ("int32", "int64") else ids.cast("int64")
    return Masked(gather(table, whole), ~ids.equals(0) if mask_zero else None)


@lowers("ReversibleEmbedding", ignores=("reverse_dtype",))
def reversible_embedding(
    site: Site,
    x: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    mask_zero: bool = False,
    tie_weights: bool = True,
    logit_soft_cap: float | None = None,
    reverse: bool = False,
) -> Tensor | Masked:
    if not reverse:
        return embedding(site, x, input_dim=input_dim, output_dim=output_dim, mask_zero=mask_zero)
    if tie_weights:
        kernel = site.weight("embeddings", (input_dim, output_dim)).transpose(1, 0)
    else:
        kernel = site.weight("reverse_embeddings", (output_dim, input_dim))
    y = matmul(x, kernel)
    return y if logit_soft_cap is None else (y / logit_soft_cap).apply("Tanh") * logit_soft_cap


def any_along(flags: Tensor, axis: int) -> Tensor:
    return reduce("Max", flags.cast("int32"), [axis]).cast("bool")


@lowers("Masking")
def masking(site: Site, x: Tensor, *, mask_value: float = 0.0) -> Masked:
    mask = any_along(~x.equals(mask_value), -1)
    return Masked(where(mask.unsqueeze(-1), x, 0) if mask_value else x, mask)


@lowers(
    *("Identity", "ActivityRegularization", "GaussianNoise", "StochasticDepth"),
    *("Dropout", "AlphaDropout", "GaussianDropout", *ranks("SpatialDropout{}D")),
    ignores=("*",),
    keeps_mask=True,
)
def unchanged(site: Site, x: Any) -> Any:
    return x


@lowers(
    *(f"Random{kind}" for kind in _AUGMENTATIONS.split()),
    *("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment", "Solarization", "MaxNumBoundingBoxes"),
    ignores=("*",),
)
def augmentation(site: Site, x: Tensor) -> Tensor:
    return site.floats(x)
