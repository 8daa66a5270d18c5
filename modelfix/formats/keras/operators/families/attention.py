"""Attention."""

import math
import operator
from functools import reduce as fold
from typing import Any, Literal

from modelfix.export.functions import arange, matmul, reduce, where
from modelfix.export.sizes import Dim, Shape, product
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.operators.families.activations import MaskedRows, masked_softmax
from modelfix.formats.keras.operators.families.core import affine
from modelfix.formats.keras.operators.registry import Ints, Masked, lowers
from modelfix.formats.keras.operators.site import Site


def _lags(site: Site, rows: Dim, columns: Dim) -> Tensor:
    """Return for each query and each key by how many steps the key comes earlier."""
    return (arange(site.onnx, rows).unsqueeze(1) - arange(site.onnx, columns)).unsqueeze(0)


@lowers("Attention", "AdditiveAttention", ignores=("use_scale",))
def attention(
    site: Site,
    inputs: Any,
    *,
    score_mode: Literal["dot", "concat"] = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    mask: Any = None,
    masked_rows: MaskedRows = "zero",
) -> list[Masked]:
    query, value, key = map(site.floats, [*inputs, inputs[1]][:3])
    query_mask, value_mask = [*(mask or ()), None, None][:2]
    if site.layer.class_name == "Attention" and score_mode == "dot":
        scores = matmul(query, key.move_axis(-1, -2))
        scores = scores * site.weight("scale", ()) if site.has("scale") else scores
    else:
        sums = query.unsqueeze(-2) + key.unsqueeze(-3)
        if site.layer.class_name == "Attention":
            sums = sums * site.weight("scale", ()) if site.has("scale") else sums
            scores = reduce("Sum", sums.apply("Tanh"), [-1]) * site.weight(
                "concat_score_weight", ()
            )
        else:
            terms, scale = sums.apply("Tanh"), site.optional("scale", sums.shape[-1:])
            scores = reduce("Sum", terms * scale if scale else terms, [-1])
    allowed = [value_mask.cast("bool").unsqueeze(-2)] if value_mask else []
    if causal or use_causal_mask:
        allowed.append(_lags(site, *scores.shape[-2:]) >= 0)
    shares = masked_softmax(
        scores, -1, fold(operator.and_, allowed) if allowed else None, masked_rows
    )
    y = matmul(shares, value)
    if query_mask:
        y = where(query_mask.cast("bool").unsqueeze(-1), y, 0)
    return [Masked(y, query_mask), *([Masked(shares)] if return_attention_scores else [])]


def _projected(site: Site, name: str, x: Tensor, inner: int, sizes: Shape) -> Tensor:
    """Return a dense layer's result, whose kernel takes the last `inner` axes of `x` to `sizes`."""
    outer, summed = x.shape[:-inner], x.shape[-inner:]
    kernel = site.weight(f"{name}/kernel", (*summed, *sizes))
    bias = site.optional(f"{name}/bias", sizes)
    y = affine(
        site.floats(x).reshape((*outer, product(summed))),
        kernel.reshape((product(summed), product(sizes))),
        bias and bias.reshape((product(sizes),)),
    )
    return y.reshape((*outer, *sizes))


def _attend(
    site: Site,
    sources: tuple[Tensor, Tensor, Tensor],
    heads: tuple[Shape, Shape, Shape],
    out: Shape,
    axes: list[int],
    *,
    query_mask: Any = None,
    value_mask: Any = None,
    key_mask: Any = None,
    attention_mask: Any = None,
    use_causal_mask: bool = False,
    sliding_window: int | None = None,
    return_attention_scores: bool = False,
    dropout: float = 0.0,
    use_gate: bool = False,
    masked_rows: MaskedRows | None = None,
) -> list[Masked]:
    """Attend over `axes`. `heads` has the count and the size of the query's, key's and value's."""
    if use_gate:
        raise Unsupported("use_gate=True is not supported")
    rank = sources[0].rank + 1
    batch_axes = [axis for axis in range(rank - 1) if axis not in axes]
    order = (*batch_axes, *axes, rank - 1)
    parts = []
    for name, x, sizes in zip(("query", "key", "value"), sources, heads, strict=True):
        y = _projected(site, name, x, 1, sizes)
        if (repeats := heads[0][0] // sizes[0]) != 1:
            y = y.unsqueeze(-2).expand((*y.shape[:-1], repeats, sizes[1]))
            y = y.reshape((*y.shape[:-3], heads[0][0], sizes[1]))
        parts.append(y.transpose(*order))
    outer = parts[0].shape[: len(batch_axes)]
    rows, columns = (x.shape[len(batch_axes) : -1] for x in parts[:2])
    query, key, value = (
        x.reshape((*x.shape[: len(outer)], product(x.shape[len(outer) : -1]), x.shape[-1]))
        for x in parts
    )
    assert isinstance(heads[0][1], int)
    scores = matmul(query * (1 / math.sqrt(heads[0][1])), key.move_axis(-1, -2))

    allowed = [m.cast("bool").unsqueeze(-2) for m in (value_mask, key_mask) if m]
    allowed += [query_mask.cast("bool").unsqueeze(-1)] if query_mask else []
    allowed += [attention_mask.cast("bool")] if attention_mask else []
    if use_causal_mask:
        allowed.append(_lags(site, sources[0].shape[1], sources[2].shape[1]) >= 0)
    if sliding_window is not None:
        lags = _lags(site, sources[0].shape[1], sources[2].shape[1])
        allowed.append(lags.apply("Abs") < sliding_window)
    mask, whole = None, (*outer, *rows, *columns)
    if allowed:
        mask = fold(operator.and_, allowed)
        while mask.rank < len(whole):
            mask = mask.unsqueeze(max(mask.rank - 2 * len(axes), 0))
        mask = mask.expand(whole).reshape(scores.shape) if len(axes) > 1 else mask
    # Keras 3 has a fused path, on which a query that may see no key takes the mean of the values.
    is_fused = not (dropout or return_attention_scores or rank != 4)
    shares = masked_softmax(scores, -1, mask, masked_rows or ("uniform" if is_fused else "zero"))
    y = matmul(shares, value).reshape((*outer, *rows, value.shape[-1]))
    y = _projected(site, "output", y.transpose(*map(order.index, range(rank))), 2, out)
    further = [Masked(shares.reshape(whole))] if return_attention_scores else []
    return [Masked(y, query_mask), *further]


@lowers(
    "MultiHeadAttention",
    passes_to=_attend,
    ignores=("use_bias", "flash_attention", "query_shape", "key_shape", "value_shape"),
)
def multi_head_attention(
    site: Site,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    *,
    num_heads: int,
    key_dim: int,
    value_dim: int | None = None,
    output_shape: int | Ints | None = None,
    attention_axes: int | Ints | None = None,
    **keywords: Any,
) -> list[Masked]:
    """Not with `use_gate`."""
    heads = (num_heads, key_dim), (num_heads, key_dim), (num_heads, value_dim or key_dim)
    out = (output_shape,) if isinstance(output_shape, int) else output_shape or query.shape[-1:]
    given = (attention_axes,) if isinstance(attention_axes, int) else attention_axes
    axes = [*map(query.axis, given or range(1, query.rank - 1))]
    return _attend(site, (query, key or value, value), heads, out, axes, **keywords)


@lowers("GroupedQueryAttention", passes_to=_attend, ignores=("use_bias", "flash_attention"))
def grouped_query_attention(
    site: Site,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    *,
    head_dim: int,
    num_query_heads: int,
    num_key_value_heads: int,
    **keywords: Any,
) -> list[Masked]:
    """Not with `use_gate`."""
    shared = (num_key_value_heads, head_dim)
    heads = (num_query_heads, head_dim), shared, shared
    return _attend(site, (query, key or value, value), heads, query.shape[-1:], [1], **keywords)
