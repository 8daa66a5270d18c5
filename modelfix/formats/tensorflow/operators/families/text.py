"""Changing, splitting and joining text."""

import re
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import (
    arange,
    check_unrolled,
    concat,
    gather,
    reduced_shape,
    repeat,
    where,
)
from modelfix.export.sizes import Dim, product, smaller
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.families.tables import places_among
from modelfix.formats.tensorflow.operators.registry import Ints, lowers

WHITESPACE = b" \t\n\v\f\r"
# What follows the last piece of a text, in place of a byte.
END = -1
# Sample inputs for text that is read as a number.
_INTEGERS, _FRACTIONS = ("0", "1", "-3", " 2 ", "010"), ("0.25", "-1.5", ".5", "2e-1")
# A character that stands for itself in a pattern, in Python as in RE2.
_ESCAPED = r"\\[!-/:-@\[-`{-~ tnrfv]"
_LITERAL = re.compile(rf"(?:[^\\.^$*+?()\[\]{{}}|]|{_ESCAPED})+")
_CLASS = re.compile(rf"\[(?!\^)(?!.*\[:)(?:[^\\\]\x80-\U0010ffff]|{_ESCAPED}|\\d)+\]", re.DOTALL)


def _joined(one: Tensor, other: Tensor | bytes) -> Tensor:
    one.onnx.needs_opset(20, "joining text")
    if isinstance(other, Tensor):
        return one.combine("StringConcat", other)
    return one.combine("StringConcat", one.onnx.constant(other, "str")) if other else one


def _split(texts: Tensor, delimiter: bytes, **attributes: int) -> list[Tensor]:
    """Return the pieces of each text as the rows of a padded matrix, and their numbers."""
    onnx = texts.onnx
    onnx.needs_opset(20, "splitting text")
    kinds = [((texts.count, onnx.measured()), "str"), (texts.shape, "int64")]
    return onnx.multi("StringSplit", [texts], kinds, delimiter=delimiter, **attributes)


def cut(texts: Tensor, delimiters: bytes) -> tuple[Tensor, Tensor]:
    """Cut a vector of texts at each of these bytes, and keep the empty pieces.

    Return all the pieces in order, and the byte that follows each, or `END`.
    """
    onnx, pieces = texts.onnx, texts
    followers = onnx.constant(END, "int64").expand(texts.shape)
    for byte in dict.fromkeys(delimiters):
        # ONNX finds no piece in an empty text, so each gets one more delimiter.
        table, counts = _split(_joined(pieces, bytes([byte])), bytes([byte]))
        left = counts.unsqueeze(1) - arange(onnx, table.shape[1])
        # Without an axis, Compress flattens its input. This spares nodes, since `cut` may run for
        # every byte there is.
        is_piece = onnx.op("Reshape", left > 1, onnx.sizes([-1]), shape=(table.count,))
        shape, followers = (onnx.measured(),), where(left > 2, byte, followers.unsqueeze(1))
        pieces, followers = (
            onnx.op("Compress", x, is_piece, shape=shape) for x in (table, followers)
        )
    return pieces, followers


def owners_of(followers: Tensor) -> Tensor:
    """Return the number of the text that each of `cut`'s pieces belongs to."""
    return rows.cumsum(followers.equals(END), exclusive=True)


def _split_at(texts: Tensor, delimiter: bytes, most: int = -1) -> list[Tensor]:
    """Return the text that each piece belongs to, and the pieces. An empty text is one piece."""
    table, counts = _split(texts, delimiter, **({"maxsplit": most} if most > 0 else {}))
    table = concat([table, rows.filled(table, (texts.count, 1))], 1)
    is_piece = arange(texts.onnx, table.shape[1]) < counts.maximum(1).unsqueeze(1)
    return rows.compress(is_piece, arange(texts.onnx, texts.count).unsqueeze(1), table)


def _is_text(x: Tensor) -> Tensor:
    return places_among(x, [b""]) < 0


def _tokens(texts: Tensor, owners: Tensor, pieces: Tensor) -> list[Tensor]:
    pieces.fed_by = texts.fed_by
    return rows.sparse_rows(owners, pieces, texts.count)


@lowers("StringSplit")
def split_at_bytes(
    onnx: Builder, texts: Tensor, delimiters: bytes, *, skip_empty: bool
) -> list[Tensor]:
    """Not into single bytes, which are no text to ONNX."""
    if not delimiters or not delimiters.isascii():
        raise Unsupported("it splits text within characters")
    texts.sizes(1)
    pieces, followers = cut(texts, delimiters)
    owners = owners_of(followers)
    is_kept = _is_text(pieces) if skip_empty else gather(_is_text(texts), owners)
    return _tokens(texts, *rows.compress(is_kept, owners, pieces))


@lowers("StringSplitV2")
def split(onnx: Builder, texts: Tensor, separator: bytes, *, maxsplit: int) -> list[Tensor]:
    """`maxsplit` needs a separator."""
    texts.sizes(1)
    if separator:
        return _tokens(texts, *_split_at(texts, separator, maxsplit))
    if maxsplit > 0:
        raise Unsupported("maxsplit is not supported for whitespace")
    # By itself, onnxruntime would split only at spaces.
    return split_at_bytes(onnx, texts, WHITESPACE, skip_empty=True)


@lowers("StringLower", "StringUpper")
def change_case(onnx: Builder, x: Tensor, *, op: str, encoding: Literal["", "utf-8"]) -> Tensor:
    """With `utf-8`, the runtime needs the locale C.UTF-8, and maps each letter by itself."""
    # The operator takes a vector that is not empty.
    texts = concat([x.flatten(), onnx.constant([b""], "str")], 0).apply(
        "StringNormalizer",
        case_change_action=op.removeprefix("String").upper(),
        is_case_sensitive=1,
        locale="C.UTF-8" if encoding else "C",
    )
    result = texts.narrow(0, 0, x.count).reshape(x.shape)
    result.fed_by = x.fed_by
    return result


def _join_columns(table: Tensor) -> Tensor:
    """Return each row of a matrix as one text."""
    empty = rows.filled(table, table.shape[:1])
    return repeat(table.shape[1], [empty], lambda k, x: [_joined(x, gather(table, k, 1))])[0]


def _join_rows(owners: Tensor, pieces: Tensor, count: Dim, separator: bytes) -> Tensor:
    """Return `count` texts, each made of its pieces with the separator between them."""
    positions = rows.positions_of(owners, count)
    shape = (count, rows.extent(positions))
    if separator:
        pieces = _joined(
            where(positions > 0, rows.filled(pieces, (), separator), rows.filled(pieces, ())),
            pieces,
        )
    table = rows.filled(pieces, (product(shape),))
    flat = rows.ravel([owners, positions], shape)
    return _join_columns(rows.scatter(table, flat, pieces).reshape(shape))


@lowers("StaticRegexReplace")
def replace(
    onnx: Builder, x: Tensor, *, pattern: str, rewrite: str, replace_global: Literal[True]
) -> Tensor:
    """The pattern is plain text or one class of ASCII characters, and the rewrite is plain text."""
    texts = x.flatten()
    if "\\" in rewrite or not (_LITERAL.fullmatch(pattern) or _CLASS.fullmatch(pattern)):
        raise Unsupported(f"ONNX has no regular expression replacement, as for {pattern}")
    if _CLASS.fullmatch(pattern):
        # Python gives doubled signs in a class a meaning of their own.
        members = re.compile(re.sub(r"\\.|([\[&~|])", _escape, pattern[1:-1]).join("[]"))
        pieces, followers = cut(texts, bytes(b for b in range(128) if members.match(chr(b))))
        owners = owners_of(followers)
    else:
        owners, pieces = _split_at(texts, re.sub(r"\\(.)", _unescape, pattern).encode())
    result = _join_rows(owners, pieces, x.count, rewrite.encode()).reshape(x.shape)
    result.fed_by = x.fed_by
    return result


def _escape(match: re.Match[str]) -> str:
    return f"\\{match[1]}" if match[1] else match[0]


def _unescape(match: re.Match[str]) -> str:
    return dict(zip("tnrfv", "\t\n\r\f\v", strict=True)).get(match[1], match[1])


@lowers("StaticRegexFullMatch")
def full_match(onnx: Builder, x: Tensor, *, pattern: str) -> Tensor:
    onnx.needs_opset(20, "a regular expression")
    return x.apply("RegexFullMatch", dtype="bool", pattern=pattern)


@lowers("StringJoin")
def join(onnx: Builder, parts: list[Tensor], *, separator: str) -> Tensor:
    text, *rest = parts
    for part in rest:
        text = _joined(_joined(text, separator.encode()), part)
    return text


@lowers("ReduceJoin")
def reduce_join(onnx: Builder, x: Tensor, axes: Ints, *, keep_dims: bool, separator: str) -> Tensor:
    gone = [x.axis(axis) for axis in reversed(axes)]
    kept = [axis for axis in range(x.rank) if axis not in gone]
    count, width = (product(x.shape[axis] for axis in each) for each in (kept, gone))
    owners = arange(onnx, count).unsqueeze(1).expand((count, width)).flatten()
    texts = _join_rows(owners, x.transpose(*kept, *gone).flatten(), count, separator.encode())
    return texts.reshape(reduced_shape(x, gone, keep_dims))


@lowers("StringNGrams")
def ngrams(
    onnx: Builder,
    words: Tensor,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: Ints,
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: Literal[False],
) -> list[Tensor]:
    check_unrolled(sum(ngram_widths), "words in its n-grams")
    lengths, count = rows.lengths_of(splits), words.count
    table = concat([words, onnx.constant([left_pad.encode(), right_pad.encode()], "str")], 0)
    all_owners, all_grams = [], []
    for width in ngram_widths:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        # A batch without any word has no n-grams, not even of padding.
        counts = (lengths + 2 * margin - width + 1).maximum(0) * smaller(count, 1)
        owners, first = rows.rows_of(rows.splits_of(counts))
        start, length = gather(splits.cast("int64"), owners), gather(lengths, owners)
        places = (first + (offset - margin) for offset in range(width))
        parts = [where(at < 0, count, where(at < length, start + at, count + 1)) for at in places]
        all_owners.append(owners)
        all_grams.append(join(onnx, [gather(table, each) for each in parts], separator=separator))
    owners = concat(all_owners, 0)
    grams = gather(concat(all_grams, 0), rows.sorting_order(owners))
    return [grams, rows.splits_of(rows.counts(owners, lengths.count)).cast(splits.dtype)]


@lowers("AsString")
def as_string(
    onnx: Builder,
    x: Tensor,
    *,
    precision: Literal[-1],
    scientific: Literal[False],
    shortest: Literal[False],
    width: Literal[-1],
    fill: Literal[""],
) -> Tensor:
    """Integers and text only."""
    if x.is_float or x.dtype == "bool":
        raise Unsupported(f"ONNX writes {x.dtype} in another way")
    return x.cast("str")


@lowers("StringToNumber")
def to_number(
    onnx: Builder, x: Tensor, *, out_type: Literal["float32", "float64", "int32", "int64"]
) -> Tensor:
    """Where TensorFlow rejects a text, onnxruntime may read the number that it starts with."""
    onnx.looked_up(x, [*_INTEGERS, *(_FRACTIONS if out_type.startswith("float") else ())])
    return x.cast(out_type)
