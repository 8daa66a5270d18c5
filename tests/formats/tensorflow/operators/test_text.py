import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, ints, refused
from tests.tensorflow_support import tf

raw, strings = tf.raw_ops, tf.strings
TEXTS = np.array(
    ["The  Cat's\that, ,ÉTÉ", "", " ", "a,,b,\n", "no-break\xa0Σ aaa 日本語!", "[x]\\^&"]
)
OTHERS = [(np.array(["", ""]),), (np.array([], str),), (np.array(["one"]),)]
KERAS_PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


def test_splitting():
    def build(x):
        return [
            *(raw.StringSplitV2(input=x, sep=each) for each in ("", ",", "aa", "本")),
            raw.StringSplitV2(input=x, sep=" ", maxsplit=1),
            *(raw.StringSplit(input=x, delimiter=", ", skip_empty=each) for each in (True, False)),
            strings.split(x).to_tensor(),
        ]

    check(build, TEXTS, also=OTHERS)


def test_changing_case():
    def build(x):
        return [
            change(x, each) for change in (strings.lower, strings.upper) for each in ("", "utf-8")
        ]

    check(build, TEXTS.reshape(2, 3), free=False)
    check(strings.lower, TEXTS, also=OTHERS)


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [(KERAS_PUNCTUATION, ""), (r"[a-c\d\t]", "a "), (r"\[x\]", "é"), (", ", ""), ("[&&[]", "-")],
)
def test_replacing(pattern, rewrite):
    check(lambda x: strings.regex_replace(x, pattern, rewrite), TEXTS, also=OTHERS)


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [("a+", ""), ("[^a]", ""), ("[[:punct:]]", ""), ("[a][b]", ""), ("a", r"\0"), ("[é]", "")],
)
def test_other_patterns_are_refused(pattern, rewrite):
    assert "regular expression" in refused(
        lambda x: strings.regex_replace(x, pattern, rewrite), TEXTS
    )


def test_joining_and_matching():
    def build(x, numbers):
        return [
            strings.join([x, "-", strings.as_string(numbers)], "/"),
            *(strings.reduce_join(x, axis, separator="+") for axis in (0, -1, None, [0, 1])),
            strings.reduce_join(x, 1, keepdims=True),
            strings.regex_full_match(x, r"\pL.*[^!]"),
        ]

    check(build, TEXTS.reshape(2, 3), ints(2, 3, dtype="int64", low=-(2**62), high=2**62))


@pytest.mark.parametrize(
    "padding", [{}, {"pad_values": ("<", ">")}, {"pad_values": "_", "padding_width": 1}]
)
def test_ngrams(padding):
    check(lambda x: strings.ngrams(strings.split(x), [1, 3, 2], **padding), TEXTS, also=OTHERS)


def test_hashing_integers():
    numbers = np.int64([0, -1, 2**63 - 1, -(2**63), *(7**power for power in range(22))])
    check(lambda x: strings.to_hash_bucket_fast(strings.as_string(x), 1009), numbers, free=False)


@pytest.mark.slow
def test_hashing_text_of_every_length():
    letters = "".join(map(chr, range(1, 127))) + "é日😀" * 20
    texts = np.array([*(letters[n // 3 :][:n] for n in range(150)), letters * 3, "é", "😀"])
    check(lambda x: strings.to_hash_bucket_fast(x, 2**62 + 1), texts, also=OTHERS)


@pytest.mark.parametrize("buckets", [0, 1009])
def test_crossing_integers(buckets):
    def build(a, b):
        crossed = tf.sparse.cross_hashed([a, b, a[:, :1]], buckets, hash_key=buckets or None)
        return crossed.indices, crossed.values, crossed.dense_shape

    check(build, np.int64([[0, -1], [2**63 - 1, 7]]), np.int64([[1, 2, 3], [-(2**63), 5, 6]]))


def test_one_bucket_needs_no_hash():
    def build(x):
        return strings.to_hash_bucket(x, 1), strings.to_hash_bucket_strong(x, 1, [1, 2])

    check(build, TEXTS)
    assert "hash function" in refused(lambda x: strings.to_hash_bucket(x, 2), TEXTS)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_reading_numbers(dtype):
    texts = ["0", "-3", " 2 ", "010", "+7", *(["1.5", ".5", "-2e-3"] if "float" in dtype else [])]
    check(lambda x: strings.to_number(x, dtype), np.array(texts))
