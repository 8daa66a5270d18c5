"""The reference's stand-ins for collectives: what the first worker gets if all have one input."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

# The reduction for NCCL's `reduction`, a collective's `merge_op` and Horovod's `reduce_op`.
_JOINS = {
    **dict.fromkeys((b"sum", b"Add", 1), tf.reduce_sum),
    **dict.fromkeys((b"prod", b"Mul", 5), tf.reduce_prod),
    **dict.fromkeys((b"min", b"Min", 3), tf.reduce_min),
    **dict.fromkeys((b"max", b"Max", 4), tf.reduce_max),
    # Horovod's average, and Adasum, of equal tensors.
    **dict.fromkeys((0, 2), tf.reduce_mean),
}

# A node, the tensors that its stand-in takes, their types, and the stand-in.
StandIn = tuple[Any, list[str], list[int], Callable[..., Any]]


def world_size(scopes: list[dict[str, Any]]) -> int | None:
    """Return the number of workers, by which the libraries divide a sum to average it.

    They cast it from an integer. Without such a divisor, any one that all sums share counts.
    """
    cast, plain = Counter[int](), Counter[int]()
    for nodes in scopes:
        for node in (each for each in nodes.values() if each.op in ("RealDiv", "Div", "FloorDiv")):
            total, divisor = (_behind_cast(nodes, each) for each in node.input[:2])
            if total is None or divisor is None or divisor.op != "Const":
                continue
            is_sum = "reduce_op" not in total.attr or total.attr["reduce_op"].i == 1
            number = tf.make_ndarray(divisor.attr["value"].tensor)
            if total.op.startswith(("Horovod", "Byteps")) and is_sum and number.shape == ():
                votes = cast if number.dtype.kind == "i" else plain
                votes[int(number)] += 1
    if cast:
        return cast.most_common(1)[0][0]
    return next(iter(plain)) if len(plain) == 1 else None


def _behind_cast(nodes: dict[str, Any], reference: str) -> Any:
    node = nodes.get(reference.partition(":")[0])
    return nodes.get(node.input[0].partition(":")[0]) if node and node.op == "Cast" else node


def stand_ins(nodes: dict[str, Any], size: int | None) -> Iterator[StandIn]:
    """Yield a stand-in for each collective among the nodes. `size` is the number of workers."""
    for node in nodes.values():
        if node.op.startswith(("Nccl", "Collective")):
            yield from _of_strategy(node, nodes)
        elif node.op.startswith(("Horovod", "Byteps")):
            yield from _of_library(node, nodes, size or 1)


def _data(node: Any) -> list[str]:
    return [each for each in node.input if not each.startswith("^")]


def _of_strategy(node: Any, nodes: dict[str, Any]) -> Iterator[StandIn]:
    """Yield the stand-in for an NCCL or collective operator of `tf.distribute`, if it has one."""

    def stated(member: Any, key: str, slot: int) -> int:
        """Return a number from an attribute, else from a constant input, else -1."""
        if key in member.attr:
            return int(member.attr[key].i)
        if "Recv" in member.op:
            slot -= 1  # A receiver has no tensor as its first input.
        source = nodes.get(member.input[slot].partition(":")[0])
        if source is None or source.op != "Const":
            return -1
        return int(tf.make_ndarray(source.attr["value"].tensor))

    def group(member: Any) -> object:
        if member.op.startswith("Nccl"):
            return member.attr["shared_name"].s if member.op == "NcclAllReduce" else member.name
        return stated(member, "group_key", 2), stated(member, "instance_key", 3)

    if (
        not any(word in node.op for word in ("Reduce", "Gather", "Bcast", "Broadcast"))
        or "V3" in node.op
    ):
        return
    # Twelve letters tell the kinds apart: CollectiveRe(duce), CollectiveGa(ther) and so on.
    peers = (n for n in nodes.values() if n.op[:12] == node.op[:12] and "Recv" not in n.op)
    tensors = [n.input[0] for n in peers if "V3" not in n.op and group(n) == group(node)]
    size = node.attr["num_devices"].i if "Nccl" in node.op else stated(node, "group_size", 1)
    if node.op == "NcclReduce":
        tensors = _data(node)
    join = node.attr["reduction"].s or node.attr["merge_op"].s
    divisor, op = size if node.attr["final_op"].s == b"Div" else None, node.op

    def body(*given: Any) -> Any:
        everyone = [given[rank % len(given)] for rank in range(size or 1)]
        if not join:
            return tf.concat(everyone, 0) if "Gather" in op else given[0]
        total = _JOINS[join](tf.stack(everyone), 0)
        return tf.cast(total / divisor, total.dtype) if divisor else total

    if tensors and size >= 0:
        yield node, tensors, [node.attr["T"].type] * len(tensors), body


def _of_library(node: Any, nodes: dict[str, Any], size: int) -> Iterator[StandIn]:
    """Yield the stand-in for an operator of Horovod or BytePS."""
    op, tensors, dtype = node.op, _data(node), node.attr["T"].type
    each: Callable[[Any], Any] = tf.identity
    if "Inplace" in op or not tensors:
        number = size if op == "HorovodSize" else int("Included" in op)
        yield node, [], [], partial(tf.constant, number)
        return
    if "Alltoall" in op:
        yield node, tensors[:2], [dtype, tf.int32.as_datatype_enum], partial(_exchange, size)
        return
    if "BytePSBroadcast" in node.name + node.attr["input_name"].s.decode():
        # The root's tensor, which this rank would have zeroed first.
        node.input[:] = tensors
        source = nodes.get(tensors[0].partition(":")[0])
        tensors = _data(source)[:1] if source and source.op in ("ZerosLike", "Assign") else tensors
    elif "Allgather" in op:
        tensors = tensors[:1] if op.startswith("Byteps") else tensors
        each = lambda x: tf.concat([x] * size, 0)  # noqa: E731
    # "educe" matches Allreduce and Reducescatter, whatever the case of the R.
    elif "educe" in op or "PushPull" in op:
        join = _JOINS[node.attr["reduce_op"].i if "reduce_op" in node.attr else 1]
        factors = [node.attr[f"{key}scale_factor"].f or 1 for key in ("pre", "post")]
        each = partial(_reduce, size, join, factors, "scatter" in op)
    yield node, tensors, [dtype] * len(tensors), lambda *given: [*map(each, given)]


def _reduce(size: int, join: Any, factors: list[float], scatters: bool, x: Any) -> Any:
    def scaled(value: Any, factor: float) -> Any:
        return value if factor == 1 else tf.cast(tf.cast(value, tf.float64) * factor, x.dtype)

    total = scaled(join(tf.stack([scaled(x, factors[0])] * size), 0), factors[1])
    # The first worker's share of a scatter is the number of rows over `size`, rounded up.
    return total[: -(-tf.shape(x)[0] // size)] if scatters else total


def _exchange(size: int, x: Any, splits: Any) -> Any:
    """Return what the first worker receives in an all-to-all, and the rows from each worker."""
    share = tf.concat([splits, [tf.shape(x)[0] // size]], 0)[0]
    return tf.concat([x[:share]] * size, 0), tf.fill([size], share)
