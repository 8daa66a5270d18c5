import numpy as np
import pytest

from modelfix.validation.references.tensorflow import ties
from tests.formats.tensorflow.operators.harness import check, floats, ints, operators
from tests.tensorflow_support import tf, verified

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


def test_combined_suppression_of_scores_below_minus_one():
    def build(b, s):
        return [tf.image.combined_non_max_suppression(b, s, n, 12, 0.1) for n in (2, 5, 20)]

    check(build, boxes(2, 7, 1), floats(2, 7, 3, high=0))


@pytest.mark.usefixtures("in_one_process")
def test_a_combined_suppression_is_verified_though_equal_scores_have_no_order():
    def serve(corners, scores):
        # Rounding makes ties in every sample, and scores on both sides of -1.
        return tf.image.combined_non_max_suppression(corners, tf.round(scores * 3) - 2, 9, 30)

    module = tf.Module()
    specs = tf.TensorSpec((None, 20, 1, 4)), tf.TensorSpec((None, 20, 3))
    module.serve = tf.function(serve, input_signature=specs, autograph=False)
    tf.saved_model.save(module, "saved", signatures=module.serve)
    assert "equal scores" in verified("saved").validation.reference_edits[-1]


def test_the_references_order_of_ties_changes_nothing_else():
    given = boxes(2, 9, 3), floats(2, 9, 3), 4, 10, 0.2, -2.5
    want = tf.image.combined_non_max_suppression(*given)
    for ours, theirs in zip(ties._suppressed({}, *given), want, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_greedy_ctc(dtype):
    def build(x, lengths):
        return [
            tf.nn.ctc_greedy_decoder(x, lengths, merged, blank)
            for merged, blank in ((True, None), (False, 0), (True, -2))
        ]

    lengths = np.int32([12, 0, 7])
    equal, blanks = ints(12, 3, 3, low=0, high=2), np.ones((12, 3, 1)) * [0, 0, 1]
    more = [(each.astype(dtype), lengths) for each in (equal, blanks)]
    check(build, floats(12, 3, 4, dtype=dtype), lengths, also=more)
