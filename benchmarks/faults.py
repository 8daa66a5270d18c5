"""Faults that exporters really make, planted in the ONNX graphs of real networks.

Each function edits the source and its export in place. Where a network has no step of the kind
that a fault needs, the source gets one, as a user's own pre- or post-processing would add it. Each
returns an ordinary input on which the two differ, which the benchmark checks and shows no tool.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper, parser

Feeds = dict[str, Any]
Fault = Callable[[ModelProto, ModelProto], Feeds]

WORDS, POSITIONS = "embeddings.word_embeddings.weight", "embeddings.position_embeddings.weight"


def images(side: int = 224, rows: int = 1, scale: float = 1) -> Feeds:
    values = np.random.default_rng(0).random((rows, 3, side, side)) * scale
    return {"data": (values * np.arange(1, rows + 1)[:, None, None, None]).astype("float32")}


def tokens(*ids: int, length: int = 12, kept: slice = slice(None), segment: int = 0) -> Feeds:
    words = np.random.default_rng(0).integers(1000, 2000, (1, length))
    words[0, : len(ids)] = ids
    mask = np.zeros_like(words)
    mask[:, kept] = 1
    return {"input_ids": words, "attention_mask": mask, "token_type_ids": 0 * words + segment}


def _nodes(model: ModelProto, text: str, constants: Feeds) -> list[NodeProto]:
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return [*parser.parse_graph(f"edit () => () {{ {text} }}").node]


def insert(model: ModelProto, tensor: str, text: str, **constants: Any) -> None:
    """Put nodes behind a tensor. In `text`, they compute `new` from `old`."""
    graph, added = model.graph, _nodes(model, text, constants)
    for node in graph.node:
        node.input[:] = ["new" if name == tensor else name for name in node.input]
    place = next((n + 1 for n, node in enumerate(graph.node) if tensor in node.output), 0)
    for node in reversed([helper.make_node("Identity", [tensor], ["old"]), *added]):
        graph.node.insert(place, node)


def append(model: ModelProto, text: str, shape: list[Any], **constants: Any) -> None:
    """Put nodes behind the output. In `text`, they compute the output `new` from `old`."""
    graph = model.graph
    graph.node.append(helper.make_node("Identity", [graph.output.pop().name], ["old"]))
    graph.node.extend(_nodes(model, text, constants))
    graph.output.append(helper.make_tensor_value_info("new", 1, shape))


def first(model: ModelProto, op: str) -> NodeProto:
    return next(node for node in model.graph.node if node.op_type == op)


def restate(node: NodeProto, **attributes: Any) -> None:
    """Set a node's attributes. None removes one."""
    kept = {each.name: helper.get_attribute_value(each) for each in node.attribute} | attributes
    node.CopyFrom(helper.make_node(node.op_type, node.input, node.output, node.name, **kept))


def scale_rows(model: ModelProto, name: str, rows: Any, factor: float) -> None:
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    values = numpy_helper.to_array(tensor).copy()
    values[rows] *= factor
    tensor.CopyFrom(numpy_helper.from_array(values, name))


def wrong_weights(source: ModelProto, export: ModelProto) -> Feeds:
    scale_rows(export, first(export, "Conv").input[1], slice(None), 1.05)
    return images()


def traced_branch(source: ModelProto, export: ModelProto) -> Feeds:
    text = """top = ReduceMax<keepdims=0>(old)  is_raw = Greater(top, ten)
        new = If(is_raw) <then_branch = raw () => (float[N, 3, H, W] a) { a = Div(old, white) },
                          else_branch = scaled () => (float[N, 3, H, W] b) { b = Identity(old) }>"""
    insert(source, "data", text, ten=np.float32(10), white=np.float32(255))
    return images(scale=255)


def pooling_size_baked_in(source: ModelProto, export: ModelProto) -> Feeds:
    node = first(export, "GlobalAveragePool")
    node.op_type = "ReduceSum"
    node.input.append("sides")
    insert(export, node.output[0], "new = Div(old, area)", area=np.float32(49), sides=[2, 3])
    return images(256)


def same_padding_baked_in(source: ModelProto, export: ModelProto) -> Feeds:
    restate(first(source, "Conv"), pads=None, auto_pad="SAME_UPPER")
    restate(first(export, "Conv"), pads=[2, 2, 3, 3])
    return images(225)


def ceil_mode_lost(source: ModelProto, export: ModelProto) -> Feeds:
    for model in (source, export):
        node = first(model, "MaxPool")
        restate(node, kernel_shape=[2, 2], pads=None, ceil_mode=int(model is source))
    return images(130)


def relu6_became_relu(source: ModelProto, export: ModelProto) -> Feeds:
    insert(source, first(source, "Relu").output[0], "new = Min(old, six)", six=np.float32(6))
    return images(scale=255)


def rows_mixed(source: ModelProto, export: ModelProto) -> Feeds:
    text = "mean = ReduceMean<axes=[{}]>(old)  new = Sub(old, mean)"
    insert(source, "data", text.format("1, 2, 3"))
    insert(export, "data", text.format("0, 1, 2, 3"))
    return images(rows=2)


def wrong_epsilon(source: ModelProto, export: ModelProto) -> Feeds:
    text = """squares = Mul(old, old)  power = ReduceMean<axes=[1, 2, 3]>(squares)
        safe = Add(power, epsilon)  size = Sqrt(safe)  new = Div(old, size)"""
    insert(source, "data", text, epsilon=np.float32(1e-12))
    insert(export, "data", text, epsilon=np.float32(1e-6))
    return images(scale=0.003)


def gaps_not_filled(source: ModelProto, export: ModelProto) -> Feeds:
    insert(source, "data", "gap = IsNaN(old)  new = Where(gap, zero, old)", zero=np.float32(0))
    feeds = images()
    feeds["data"][0, 0, 0, 0] = np.nan
    return feeds


def score_beside_coordinates(source: ModelProto, export: ModelProto) -> Feeds:
    text = "head = Slice(old, start, end, axis)  share = Sigmoid(head)  new = Mul(share, sizes)"
    for model, score in ((source, 1), (export, 0.97)):
        sizes = np.float32([4096, 4096, 4096, 4096, score])
        append(model, text, ["N", 5], start=[0], end=[5], axis=[1], sizes=sizes)
    return images()


def stale_added_tokens(source: ModelProto, export: ModelProto) -> Feeds:
    scale_rows(export, WORDS, slice(-4, None), -1)
    return tokens(30521)


def stale_special_tokens(source: ModelProto, export: ModelProto) -> Feeds:
    scale_rows(export, WORDS, slice(101, 104), -1)
    return tokens(101, 103, 102)


def stale_late_positions(source: ModelProto, export: ModelProto) -> Feeds:
    scale_rows(export, POSITIONS, slice(128, None), -1)
    return tokens(length=200)


def ids_in_float16(source: ModelProto, export: ModelProto) -> Feeds:
    insert(export, "input_ids", "half = Cast<to=10>(old)  new = Cast<to=7>(half)")
    return tokens(20001)


def mask_ignored(source: ModelProto, export: ModelProto) -> Feeds:
    insert(export, "attention_mask", "none = Sub(old, old)  new = Add(none, one)", one=1)
    return tokens(kept=slice(6))


def mask_taken_for_a_length(source: ModelProto, export: ModelProto) -> Feeds:
    text = """later = CumSum<reverse=1>(old, time)  some = Cast<to=9>(later)
        new = Cast<to=7>(some)"""
    insert(export, "attention_mask", text, time=1)
    return tokens(kept=slice(6, None))


def nan_on_an_empty_row(source: ModelProto, export: ModelProto) -> Feeds:
    # Twice the lowest float is minus infinity.
    insert(export, first(export, "Mul").output[0], "new = Add(old, old)")
    return tokens(kept=slice(0))


def segments_ignored(source: ModelProto, export: ModelProto) -> Feeds:
    insert(export, "token_type_ids", "new = Sub(old, old)")
    return tokens(segment=1)


def length_baked_into_mean(source: ModelProto, export: ModelProto) -> Feeds:
    append(source, "new = ReduceMean<axes=[1], keepdims=0>(old)", ["batch_size", 384])
    text = "total = ReduceSum<axes=[1], keepdims=0>(old)  new = Div(total, length)"
    append(export, text, ["batch_size", 384], length=np.float32(16))
    return tokens()


def padding_token_kept(source: ModelProto, export: ModelProto) -> Feeds:
    text = """is_pad = Equal(input_ids, pad)  hidden = Unsqueeze<axes=[2]>(is_pad)
        new = Where(hidden, zero, old)"""
    (lookup,) = (node for node in source.graph.node if WORDS in node.input)
    insert(source, lookup.output[0], text, pad=0, zero=np.float32(0))
    return tokens(0)


IN_IMAGE_NETWORKS: tuple[Fault, ...] = (
    *(wrong_weights, traced_branch, pooling_size_baked_in, same_padding_baked_in, ceil_mode_lost),
    *(relu6_became_relu, rows_mixed, wrong_epsilon, gaps_not_filled, score_beside_coordinates),
)
IN_TEXT_NETWORKS: tuple[Fault, ...] = (
    *(stale_added_tokens, stale_special_tokens, stale_late_positions, ids_in_float16),
    *(mask_ignored, mask_taken_for_a_length, nan_on_an_empty_row, segments_ignored),
    *(length_baked_into_mean, padding_token_kept),
)
