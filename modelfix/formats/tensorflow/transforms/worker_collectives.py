"""Replace Horovod's and BytePS's operators by what one worker computes."""

from collections.abc import Iterator

from modelfix.core.faults import UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, Rule, Severity, counted, listed
from modelfix.core.idle_flags import idle_flag
from modelfix.core.options import Options
from modelfix.formats.tensorflow.faults import UNKNOWN_WORLD_SIZE
from modelfix.formats.tensorflow.graph.collectives import (
    is_collective,
    is_replaceable,
    replace_collectives,
    stated_sizes,
)
from modelfix.formats.tensorflow.graph.editing import put_in_order
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF120",
    "worker-collectives",
    """The graph holds operators of Horovod or BytePS, so stock TensorFlow does not load it at all.

Each becomes what rank 0 computes when all workers get the same input. An average and a broadcast
pass their input on, a sum multiplies it by the number of workers, and a gather repeats it. That
number is read from the division that the library put after a sum, or given by `--world-size`. With
`--keep-collectives` the operators stay in the repair, and only the export is without them.""",
)


@step(RULE, order=110)
def replace_all(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Replace the Horovod and BytePS operators. Yield findings for those and for any left.

    This also sets `model.world_size`, which the export needs even with `--keep-collectives`.
    """
    graphs = [graph for graph in model.all_graphs() if any(map(is_collective, graph.nodes))]
    stated = sorted({*stated_sizes(graphs)})
    if options.world_size and stated and options.world_size not in stated:
        message = (
            f"--world-size is {options.world_size}, but the graph divides its sums by {stated[0]}\n"
            "For the numbers of the workers that saved the graph, leave the flag out"
        )
        yield UNKNOWN_WORLD_SIZE.unfixed(message, severity="warning")
    if options.world_size and not graphs:
        yield idle_flag("--world-size", "the graph has no operator of Horovod or BytePS")
    size = model.world_size = options.world_size or (stated[0] if len(stated) == 1 else None)
    if options.keep_collectives:
        return
    names = [node.name for graph in graphs for node in replace_collectives(graph, size)]
    for graph in graphs:
        put_in_order(graph)
    if names:
        source = "as given" if options.world_size else "as the graph says"
        workers = f", for {counted(size, 'worker')} {source}" if size else ""
        message = f"replaced {counted(len(names), 'operator')} of Horovod or BytePS{workers}"
        yield RULE.fixed(f"{message}\n{listed(names)}", names)

    # An export that needs one of the rest says so itself.
    severity: Severity = "warning" if options.onnx else "error"
    left = [node for graph in graphs for node in graph.nodes if is_collective(node)]
    if names := [node.name for node in left if is_replaceable(node)]:
        message = (
            f"{counted(len(names), 'operator')} depend on the number of workers: {listed(names)}\n"
            "Stock TensorFlow loads the repair only once you pass it: --world-size N"
        )
        yield UNKNOWN_WORLD_SIZE.unfixed(message, names, severity)
    if others := {node.name: node.op for node in left if not is_replaceable(node)}:
        message = (
            f"the files do not say what one worker gets from {listed(sorted({*others.values()}))}\n"
            f"Stock TensorFlow does not load a graph with these: {listed([*others])}"
        )
        yield UNSUPPORTED_OPERATOR.unfixed(message, others, severity)
