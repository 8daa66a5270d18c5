"""Change a few places in some bytes, in the ways that parsers tend to overlook."""

import re
from random import Random

MOST_CHANGES = 4
_SIZES = [0, 1, 2, 0x7F, 0x80, 0xFF, 2**15, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, -1]
_WORDS = [
    *(b"", b"0", b"-1", b"1e999", b"9" * 30, b"nan", b"null", b"true", b"[]", b"{}", b"..", b"/"),
    *(b"\0", b"\xff", "\u00b2".encode(), b"\\ud800", b"\\u0000", b"\r", b"\n", b"\t", b"\\\n"),
    *(bytes([sign]) for sign in b"\"'`\\()[]{}<>$#%&*!?@:;,=|.- "),
]
_TOKEN = re.compile(rb"\w+|\s+|\W")


def mutated(data: bytes, random: Random) -> bytes:
    """Return the data with up to `MOST_CHANGES` changes. Text is mostly changed by whole words."""
    is_text = b"\0" not in data[1:] and data[1:].isascii()
    for _ in range(random.randint(1, MOST_CHANGES)):
        change = _changed_word if is_text and random.random() < 0.9 else _changed_bytes
        data = change(data, random) if data else data
    return data


def _changed_word(data: bytes, random: Random) -> bytes:
    tokens = _TOKEN.findall(data)
    at = random.randrange(len(tokens))
    word = random.choice(random.choice([_WORDS, tokens]))
    tokens[at] = random.choice([word, word + tokens[at], b""])
    return b"".join(tokens)


def _changed_bytes(data: bytes, random: Random) -> bytes:
    # HDF5 and tar files are mostly padding, so start from a byte that is in use.
    tries = [random.randrange(len(data)) for _ in range(8)]
    at = next((each for each in tries if data[each]), tries[0])
    width, other = random.choice([1, 1, 2, 4, 8]), random.randrange(len(data))
    size = (random.choice(_SIZES) % 256**width).to_bytes(width, "little")
    replacement, end = random.choices(
        [
            (bytes([data[at] ^ 1 << random.randrange(8)]), at + 1),
            (random.randbytes(1), at + 1),
            (size, at + width),
            (data[other : other + width], at + width),
            (data[other : other + 4 * width], at),
            (bytes(16 * width), at + 16 * width),
            (b"", at + width),
            (b"", len(data)),
        ],
        weights=[8, 6, 6, 3, 1, 3, 1, 1],
    )[0]
    return data[:at] + replacement + data[end:]
