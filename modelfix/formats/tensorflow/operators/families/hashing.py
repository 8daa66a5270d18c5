"""Hashing text into buckets, with FarmHash's 64-bit fingerprint in ONNX's integer arithmetic.

ONNX cannot read the bytes of a text. They are found by splitting it at every byte in turn.
"""

from collections.abc import Callable
from functools import reduce as fold
from typing import Literal

from modelfix.core.graph import Node
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, pad, repeat, stack, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.graph.nodes import type_of
from modelfix.formats.tensorflow.graph.variables import source_of
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.families.text import END, cut, owners_of
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import from_dims

# Returns the eight bytes from an offset in each text, as a little-endian number.
Fetch = Callable[[Tensor | int], Tensor]

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_JOINING = 0xC6A4A7935BD1E995
_SEED = 81
_BLOCK = 64
# Sample inputs that a table is unlikely to hold, of the lengths that have their own formulas.
_OTHER_NUMBERS = 0, 97, 12345, 987654321
_OTHER_WORDS = ["qé" * count for count in (1, 2, 4, 9, 20, 50)]
_UTF_8_BYTES = bytes([*range(0xC0), *range(0xC2, 0xF5)])


@lowers("StringToHashBucket", "StringToHashBucketStrong", ignores=("key",))
def one_bucket(onnx: Builder, x: Tensor, *, num_buckets: int) -> Tensor:
    """One bucket only."""
    if num_buckets != 1:
        raise Unsupported("its hash function is not exported")
    return onnx.constant(0, "int64").expand(x.shape)


@lowers("StringToHashBucketFast")
def hash_bucket(onnx: Builder, x: Tensor, *, node: Node, num_buckets: int) -> Tensor:
    """For text that is no integer, more than one bucket takes about 4,000 nodes."""
    source = source_of(node.inputs[0])
    is_number = source.op == "AsString" and type_of(source.inputs[0]).is_integer
    onnx.looked_up(x, _OTHER_NUMBERS if is_number else _OTHER_WORDS)
    if num_buckets == 1:
        return one_bucket(onnx, x, num_buckets=1)
    return _of_texts(x, is_number).combine("Mod", num_buckets).cast("int64")


@lowers("SparseCross", ignores=("internal_type", "out_type"))
def hashed_cross(
    onnx: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    columns: list[Tensor],
    *,
    hashed_output: Literal[True],
    num_buckets: int,
    hash_key: int,
) -> list[Tensor]:
    """Dense inputs only."""
    if indices:
        raise Unsupported("a cross of sparse tensors is not exported")
    onnx.needs_opset(18, "hashing")
    batch = columns[0].shape[0]
    crossed = onnx.constant(hash_key % 2**64, "uint64").expand((batch, 1))
    for column in columns:
        is_text = column.dtype == "str"
        onnx.looked_up(column, _OTHER_WORDS if is_text else _OTHER_NUMBERS)
        features = _of_texts(column, is_number=False) if is_text else column.cast("uint64")
        pairs = _joined(crossed.unsqueeze(2), features.unsqueeze(1))
        crossed = pairs.reshape((batch, crossed.shape[1] * column.shape[1]))
    points = stack(rows.unravel(arange(onnx, crossed.count), crossed.shape), 1)
    buckets = crossed.flatten().combine("Mod", num_buckets or 2**63 - 1).cast("int64")
    return [points, buckets, from_dims(onnx, crossed.shape)]


def _joined(first: Tensor, second: Tensor) -> Tensor:
    """Return one fingerprint for two, as TensorFlow's FingerprintCat64 does."""
    mixed = _xor(_xor(first, first.like(_JOINING)), _stirred(second * _JOINING) * _JOINING)
    return _stirred(_stirred(mixed * _JOINING) * _JOINING)


def _of_texts(x: Tensor, is_number: bool) -> Tensor:
    """Return each text's fingerprint. `is_number` says that all are decimal integers."""
    _, followers = cut(x.flatten(), b"-0123456789" if is_number else _UTF_8_BYTES)
    owners, letters = rows.compress(~followers.equals(END), owners_of(followers), followers)
    lengths = rows.counts(owners, x.count)
    starts, total = rows.cumsum(lengths, exclusive=True), letters.count
    padded = pad(letters, [0], [8]).cast("uint64")
    shifted = (padded.narrow(0, k, total + k + 1) * 256**k for k in range(8))
    words = fold(Tensor.__add__, shifted)

    def fetch(offset: Tensor | int) -> Tensor:
        # Every formula runs on every text, so an offset may lie outside it.
        return gather(words, (starts + offset).clip(0, total))

    return _fingerprint(fetch, lengths).reshape(x.shape)


def _shifted(x: Tensor, bits: int, direction: str = "RIGHT") -> Tensor:
    return x.combine("BitShift", bits, direction=direction)


def _rotated(x: Tensor, bits: int) -> Tensor:
    return _shifted(x, bits) + _shifted(x, 64 - bits, "LEFT")


def _xor(x: Tensor, y: Tensor) -> Tensor:
    return x.combine("BitwiseXor", y)


def _stirred(x: Tensor) -> Tensor:
    return _xor(x, _shifted(x, 47))


def _paired(u: Tensor, v: Tensor, factor: Tensor) -> Tensor:
    return _stirred(_xor(v, _stirred(_xor(u, v) * factor)) * factor) * factor


def _chosen(condition: Tensor, one: Tensor, other: Tensor) -> Tensor:
    return where(condition, one.cast("int64"), other.cast("int64")).cast("uint64")


def _fingerprint(fetch: Fetch, lengths: Tensor) -> Tensor:
    """Return each text's fingerprint. It has a formula for each range of lengths."""
    size = lengths.cast("uint64")
    factor = size * 2 + _K2
    head, second, tail = fetch(0), fetch(8), fetch(lengths - 8)

    def low(offset: Tensor | int, count: int) -> Tensor:
        return fetch(offset).combine("Mod", 256**count)

    def mixed(a: Tensor, b: Tensor, c: Tensor, d: Tensor, e: Tensor | int) -> list[Tensor]:
        u = _rotated(a + b, 43) + _rotated(c, 30) + d
        return [u, _paired(u, a + _rotated(b + e, 18) + c, factor)]

    ends = tail * factor, fetch(lengths - 16) * _K2
    y, z = mixed(head * _K2, second, *ends, _K2)
    inner = (y + fetch(lengths - 32)) * factor, (z + fetch(lengths - 24)) * factor
    seeded = head + _K2
    first_two, last = low(0, 1) + low(lengths / 2, 1) * 256, size + low(lengths - 1, 1) * 4
    by_longest = {
        64: mixed(fetch(16) * factor, fetch(24), *inner, head * _K2)[1],
        32: mixed(head * _K1, second, *ends, _K2)[1],
        16: _paired(
            _rotated(tail, 37) * factor + seeded, (_rotated(seeded, 25) + tail) * factor, factor
        ),
        7: _paired(size + low(0, 4) * 8, low(lengths - 4, 4), factor),
        3: _stirred(_xor(first_two * _K2, last * _K0)) * _K2,
        0: size.like(_K2),
    }
    result = _of_long_texts(fetch, lengths)
    for longest, fingerprint in by_longest.items():
        result = _chosen(lengths <= longest, fingerprint, result)
    return result


def _of_long_texts(fetch: Fetch, lengths: Tensor) -> Tensor:
    """Return the fingerprints of texts above 64 bytes, which are absorbed block by block."""

    def absorbed(state: list[Tensor], at: Tensor, factor: Tensor, weight: int) -> list[Tensor]:
        def half(offset: int, a: Tensor, b: Tensor) -> list[Tensor]:
            p, q, r, s = (fetch(at + (offset + 8 * k)) for k in range(4))
            total = a + p + q + r
            return [total + s, _rotated(b + a + p + s, 21) + _rotated(total, 44) + a + p]

        x, y, z, v0, v1, w0, w1 = state
        x = _xor(_rotated(x + y + v0 + fetch(at + 8), 37) * factor, w1 * weight)
        y = _rotated(y + v1 + fetch(at + 48), 42) * factor + v0 * weight + fetch(at + 40)
        z = _rotated(z + w0, 33) * factor
        return [z, y, x, *half(0, v1 * factor, x + w0), *half(32, z + w1, y + fetch(at + 16))]

    def step(block: Tensor, *state: Tensor) -> list[Tensor]:
        new = absorbed([*state], block * _BLOCK, x.like(_K1), 1)
        return [_chosen(block < blocks, *pair) for pair in zip(new, state, strict=True)]

    x, blocks = fetch(0) + _SEED * _K2 % 2**64, (lengths - 1) / _BLOCK
    y, zero = (rows.filled(x, x.shape, value) for value in ((_SEED * _K1 + 113) % 2**64, 0))
    start = [x, y, _stirred(y * _K2 + 113) * _K2, *[zero] * 4]
    x, y, z, v0, v1, w0, w1 = repeat(rows.extent(blocks - 1), start, step)
    factor = z.combine("Mod", 256) * 2 + _K1
    w0 = w0 + (lengths - 1).combine("Mod", _BLOCK).cast("uint64")
    state = [x, y, z, v0 + w0, v1, w0 + v0 + w0, w1]
    x, y, z, v0, v1, w0, w1 = absorbed(state, lengths - _BLOCK, factor, 9)
    one, other = _paired(v0, w0, factor) + _stirred(y) * _K0 + z, _paired(v1, w1, factor) + x
    return _paired(one, other, factor)
