import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints, operators
from tests.tensorflow_support import tf

raw = tf.raw_ops


def boxes(*shape):
    """Boxes that overlap much. Some are inside out, and some leave the unit square."""
    return floats(*shape, 4, low=-0.1, high=1.1)


def others():
    flat = np.float32([[0, 0, 0, 1], [0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0.5]])
    return [
        (boxes(40), floats(40)),
        (boxes(9), floats(9, high=-1)),
        (flat, np.ones(4, "float32")),
        (boxes(0), floats(0)),
    ]


def test_hard_suppression():
    def build(b, s):
        given = {"boxes": b, "scores": s, "max_output_size": 7}
        limits = {"iou_threshold": 0.2, "score_threshold": 0.1}
        return [
            raw.NonMaxSuppression(**given, iou_threshold=0.3),
            raw.NonMaxSuppressionV2(**given, iou_threshold=0.5),
            raw.NonMaxSuppressionV3(**given, **limits),
            raw.NonMaxSuppressionV4(**given, **limits),
            raw.NonMaxSuppressionV4(**given, **limits, pad_to_max_output_size=True),
            raw.NonMaxSuppressionV5(**given, **limits, soft_nms_sigma=0.0),
        ]

    assert "Loop" not in operators(check(build, boxes(14), floats(14), also=others()))
    check(lambda b, s: tf.image.non_max_suppression(b, s, 3), *map(np.float16, others()[2]))


@pytest.mark.parametrize("least", [0.4, -np.inf])
def test_soft_suppression(least):
    def build(b, s, sigma):
        given = {"boxes": b, "scores": s, "max_output_size": 30, "soft_nms_sigma": sigma}
        given |= {"iou_threshold": 0.3, "score_threshold": least}
        return [raw.NonMaxSuppressionV5(**given, pad_to_max_output_size=p) for p in (True, False)]

    more = [(*each, np.float32(sigma)) for each in others() for sigma in (0, 0.1)]
    check(build, boxes(14), floats(14), np.float32(0.25), also=more)


def test_suppression_by_overlaps():
    def build(overlaps, scores):
        return tf.image.non_max_suppression_overlaps(overlaps, scores, 6, 0.7, -1)

    check(build, floats(12, 12, low=0, high=1), floats(12))


@pytest.mark.parametrize("variants", [1, 3])
def test_combined_suppression(variants):
    def build(b, s):
        return [
            tf.image.combined_non_max_suppression(b, s, *limits, 0.3, 0.5, padded, clipped)
            for *limits, padded, clipped in (
                (3, 8, False, True),
                (2, 9, True, False),
                (9, 50, False, True),
            )
        ]

    scores = floats(2, 12, 3)
    nothing = boxes(1, 2, variants), floats(1, 2, 3, high=0)
    check(build, boxes(2, 12, variants), scores, also=[nothing])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_greedy_ctc(dtype):
    def build(x, lengths):
        return [
            tf.nn.ctc_greedy_decoder(x, lengths, merged, blank)
            for merged, blank in ((True, None), (False, 0), (True, -2))
        ]

    lengths = np.int32([12, 0, 7])
    ties, blanks = ints(12, 3, 3, low=0, high=2), np.ones((12, 3, 1)) * [0, 0, 1]
    more = [(each.astype(dtype), lengths) for each in (ties, blanks)]
    check(build, floats(12, 3, 4, dtype=dtype), lengths, also=more)
