"""The layers that turn numbers and words into categories."""

from typing import Any, Literal

from modelfix.export.functions import arange, gather, reduce, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.operators.families.arithmetic import checked_dtype
from modelfix.formats.keras.operators.registry import lowers
from modelfix.formats.keras.operators.site import Site

Mode = Literal["int", "one_hot", "multi_hot", "count", "binary"]


def _hot(indices: Tensor, depth: int) -> Tensor:
    return indices.cast("int64").unsqueeze(-1).equals(arange(indices.onnx, depth))


def _encoded(indices: Tensor, mode: str, depth: int, dtype: str) -> Tensor:
    """Return indices in one of Keras's output modes. An index of -1 counts for nothing."""
    if mode == "int":
        return indices.cast(dtype)
    if mode == "one_hot":
        is_column = indices.rank > 1 and indices.shape[-1] == 1
        return _hot(indices.squeeze(-1) if is_column else indices, depth).cast(dtype)
    op = "Sum" if mode in ("count", "tf_idf") else "Max"
    return reduce(op, _hot(indices, depth).cast("int32"), [min(indices.rank - 1, 1)]).cast(dtype)


@lowers("ops.OneHot")
def one_hot(
    site: Site,
    x: Tensor,
    *,
    num_classes: int,
    axis: int = -1,
    dtype: str | None = None,
    sparse: bool = False,
) -> Tensor:
    site.onnx.used_as(x, "index", num_classes)
    return _hot(x, num_classes).cast(checked_dtype(dtype or "float32")).move_axis(-1, axis)


@lowers("CategoryEncoding", ignores=("sparse",))
def category_encoding(
    site: Site, x: Tensor, *, num_tokens: int, output_mode: Mode = "multi_hot"
) -> Tensor:
    site.onnx.used_as(x, "index", num_tokens)
    return _encoded(x, output_mode, num_tokens, site.dtype or "float32")


@lowers("Discretization", decisive=True, ignores=("num_bins", "epsilon", "sparse"))
def discretization(
    site: Site, x: Tensor, *, bin_boundaries: tuple[float, ...], output_mode: Mode = "int"
) -> Tensor:
    x = x if x.is_float else x.cast("float32")
    passed = x.unsqueeze(-1) >= site.onnx.constant(bin_boundaries, x.dtype)
    indices = reduce("Sum", passed.cast("int64"), [-1])
    dtype = "int32" if output_mode == "int" else site.dtype or "float32"
    return _encoded(indices, output_mode, len(bin_boundaries) + 1, dtype)


@lowers(
    "IntegerLookup",
    "StringLookup",
    ignores=("sparse", "vocabulary_dtype", "vocabulary_size", "has_input_vocabulary", "salt"),
)
def lookup(
    site: Site,
    x: Tensor,
    *,
    vocabulary: Any,
    max_tokens: int | None = None,
    num_oov_indices: int = 1,
    mask_token: int | str | None = None,
    oov_token: int | str | None = None,
    oov_method: str = "floormod",
    invert: bool = False,
    output_mode: Literal[Mode, "tf_idf"] = "int",
    pad_to_max_tokens: bool = False,
    idf_weights: tuple[float, ...] | None = None,
    encoding: Literal["utf-8"] | None = None,
) -> Tensor:
    """The vocabulary must be in the model. Unknown words may not be hashed into several bins."""
    onnx, is_text = site.onnx, site.layer.class_name == "StringLookup"
    if vocabulary is None or isinstance(vocabulary, str):
        raise Unsupported("its vocabulary is not in the file")
    if num_oov_indices > 1 and (is_text or oov_method != "floormod"):
        raise Unsupported("it hashes unknown values, and ONNX has no such hash")
    has_mask = mask_token is not None and output_mode == "int"
    special: list[Any] = [mask_token] * has_mask + [oov_token] * num_oov_indices
    words: list[Any] = [*map(str if is_text else int, vocabulary)]
    tokens = words[len(special) :] if words[: len(special)] == special else words
    if invert:
        entries: list[Any] = [*special, *tokens, oov_token]
        table = onnx.constant(entries, "str" if is_text else "int64")
        count, places = len(special) + len(tokens), x.cast("int64")
        onnx.used_as(x, "index", count)
        return gather(table, where((places >= 0) & (places < count), places, count))
    keys: dict[Any, int] = {token: len(special) + place for place, token in enumerate(tokens)}
    if mask_token is not None:
        keys[mask_token] = 0 if has_mask else -1
    x = x if is_text else x.cast("int64")
    onnx.looked_up(x, keys)
    found = x.apply(
        "LabelEncoder",
        dtype="int64",
        **{"keys_strings" if is_text else "keys_int64s": [*keys]},
        values_int64s=[*keys.values()],
        default_int64=-2,
    )
    unknown = x.combine("Mod", num_oov_indices) + int(has_mask) if num_oov_indices > 1 else None
    indices = where(found.equals(-2), unknown or (int(has_mask) if num_oov_indices else -1), found)
    depth = max_tokens if pad_to_max_tokens and max_tokens else len(special) + len(tokens)
    y = _encoded(indices, output_mode, depth, "int64")
    if output_mode != "tf_idf":
        return y
    weights = [*(idf_weights or ())]
    if words[: len(special)] != special:
        weights[:0] = [sum(weights) / len(weights)] * len(special)
    return y.cast("float32") * onnx.constant(weights + [0] * (depth - len(weights)), "float32")
