"""Give CombinedNonMaxSuppression an order for equal scores.

TensorFlow has none: its CPU kernel leaves them to C++'s heap and unstable sort. So that kernel is
given distinct numbers in the scores' order, and its result gets the real scores back.
"""

from functools import partial
from typing import Any

import tensorflow as tf

from modelfix.validation.references.tensorflow.scopes import Scope, data_inputs

# The bits of 2.0. Counting up from them gives each next float32.
_TWO = 0x40000000
# The kernel sorts its unused places among the boxes, with this score.
_UNUSED = -1.0


def order_equal_scores(scope: Scope) -> bool:
    """Make the lower class, and then the earlier box, win a tie. Return whether a node changed."""
    nodes = [node for node in scope.nodes.values() if node.op == "CombinedNonMaxSuppression"]
    dtypes = [each.as_datatype_enum for each in (tf.float32, tf.int32, tf.float32) for _ in (0, 1)]
    for node in nodes:
        flags = {
            key: node.attr[key].b for key in ("pad_per_class", "clip_boxes") if key in node.attr
        }
        scope.call(node, data_inputs(node), dtypes, partial(_suppressed, flags))
    return bool(nodes)


def _suppressed(flags: dict[str, bool], boxes: Any, scores: Any, *limits: Any) -> Any:
    per_class, total, overlap, least = limits
    by_class = tf.transpose(scores, [0, 2, 1])
    batch, classes, count = tf.unstack(tf.shape(by_class))
    flat = tf.reshape(by_class, [batch, classes * count])
    flat = tf.where(flat > least, flat, float("-inf"))
    best, order = tf.math.top_k(flat, classes * count)
    _, ranks = tf.math.top_k(-order, classes * count)

    def counted(steps: Any) -> Any:
        return tf.bitcast(_TWO + steps, tf.float32)

    distinct = tf.where(flat > _UNUSED, counted(classes * count - ranks), -counted(ranks))
    distinct = tf.where(flat > least, distinct, float("-inf"))
    found, kept, *rest = tf.raw_ops.CombinedNonMaxSuppression(
        boxes=boxes,
        scores=tf.transpose(tf.reshape(distinct, tf.shape(by_class)), [0, 2, 1]),
        max_output_size_per_class=per_class,
        max_total_size=total,
        iou_threshold=overlap,
        score_threshold=float("-inf"),
        **flags,
    )
    steps = tf.bitcast(tf.abs(kept), tf.int32) - _TWO
    ranks = tf.where(steps < 0, 0, tf.where(kept > 0, classes * count - steps, steps))
    real = tf.gather(tf.pad(best, [[0, 0], [0, 1]]), ranks, batch_dims=1)
    return found, tf.where(steps < 0, kept, real), *rest
