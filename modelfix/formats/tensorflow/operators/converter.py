"""The only module that calls tf2onnx. It reads tf2onnx's log, where many errors only appear."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnx

from modelfix.core.faults import UNSUPPORTED_ATTRIBUTE, UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, Refusal, listed
from modelfix.core.graph import Node
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute

LATEST_OPSET = 18
# Where several axes are dynamic, this pass leaves a Reshape with one axis too many.
_UNSOUND_PASSES = ("reshape_optimizer",)
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_CUT = "Export the part before with --output, or the part after with --input"


class _Log(logging.Handler):
    """Collects the errors that tf2onnx logs, and turns them into findings."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.unsupported: dict[str, list[str]] = defaultdict(list)
        self.failures: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        arguments = [*map(str, record.args or ())]
        if str(record.msg).startswith("Tensorflow op"):
            self.unsupported[arguments[1]].append(arguments[0])
        elif record.exc_info and str(record.msg).startswith("Failed to convert node"):
            self.failures[arguments[0]] = str(record.exc_info[1])
        elif not str(record.msg).startswith("Unsupported ops"):
            self.failures.setdefault("the graph", record.getMessage())

    def findings(self) -> Iterator[Finding]:
        if self.unsupported:
            lines = [f"{op} ({listed(names[:3])})" for op, names in self.unsupported.items()]
            names = [name for names in self.unsupported.values() for name in names]
            message = f"tf2onnx has no ONNX form for {listed(lines)}\n{_CUT}"
            yield UNSUPPORTED_OPERATOR.unfixed(message, names)
        if self.failures:
            lines = [
                f"{name}: {' '.join(why.split())[:200]}" for name, why in self.failures.items()
            ]
            message = "\n".join(["tf2onnx cannot convert these", listed(lines, "\n"), _CUT])
            yield UNSUPPORTED_ATTRIBUTE.unfixed(message, self.failures)


class _InOrder:
    """Wraps an optimizer pass of tf2onnx so that it meets the nodes sorted by name.

    It would otherwise meet them in the order of their memory addresses, which varies between runs.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._pass = make()
        self.graph_been_opt = False

    def optimize(self, graph: Any, iteration: int) -> Any:
        graphs = [graph]
        for each in graphs:
            each.get_nodes().sort(key=lambda node: node.name)
            graphs += (body for held in each.contained_graphs.values() for body in held.values())
        graph = self._pass.optimize(graph, iteration)
        self.graph_been_opt = self._pass.graph_been_opt
        return graph


@contextmanager
def _checked() -> Iterator[_Log]:
    """Raise `Refusal` after the block if tf2onnx logged or raised an error in it."""
    log, logger = _Log(), logging.getLogger("tf2onnx")
    logger.addHandler(log)
    logger.propagate = False
    try:
        yield log
    except Refusal:
        raise
    except Exception as error:  # Its errors share no narrower class.
        log.failures.setdefault("the graph", f"{type(error).__name__}: {error}")
    finally:
        logger.removeHandler(log)
    if findings := [*log.findings()]:
        raise Refusal(*findings)


def convert(
    tf_graph: Any,
    values: dict[str, bytes],
    lookups: Mapping[str, Node],
    ends: tuple[Sequence[str], Sequence[str]],
    opset: int,
) -> onnx.ModelProto:
    """Return tf2onnx's optimized ONNX model of `tf_graph`, or raise `Refusal`.

    `values` holds the bytes of the large constants, which the graph leaves out. It is emptied, to
    free memory. `lookups` are the table lookups by name. `ends` names the input and output tensors.
    """
    from tf2onnx import optimizer, tfonnx, utils

    # Reset tf2onnx's name counter, or the names would depend on models converted earlier.
    utils.INTERNAL_NAME = 1

    def encode(graph: Any, node: Any, name: str, _: object) -> None:
        _label_encoder(graph, node, lookups[name])

    # tf2onnx looks for a loop's inner loops and branches in the default graph.
    with _checked(), tf_graph.as_default():
        graph = tfonnx.process_tf_graph(
            tf_graph,
            continue_on_error=True,
            opset=opset,
            custom_op_handlers={"LookupTableFindV2": (encode, [])},
            custom_rewriter=[_keep_selections],
            input_names=[*ends[0]],
            output_names=[*ends[1]],
            const_node_values=values,
        )
    values.clear()
    with _checked():
        # With catch_errors, tf2onnx would copy the graph and its weights before every pass.
        passes = {
            name: partial(_InOrder, make)
            for name, make in optimizer._get_optimizers().items()
            if name not in _UNSOUND_PASSES
        }
        graph = optimizer.optimize_graph(graph, catch_errors=False, optimizers=passes)
        model: onnx.ModelProto = graph.make_model("")
    return model


def _keep_selections(_: Any, nodes: list[Any]) -> list[Any]:
    """Mark each Select on floats so that tf2onnx keeps it a selection, and return the nodes.

    It would otherwise multiply by the condition, which lets through a NaN from the side not taken.
    """
    for node in nodes:
        if node.type in ("Select", "SelectV2") and node.output_dtypes[0] in _FLOATS:
            node.set_attr("handles_nan", True)
    return nodes


def _label_encoder(graph: Any, node: Any, source: Node) -> None:
    """Replace a lookup in tf2onnx's graph by a LabelEncoder with the table of `source`."""
    keys, values, default = map(tensorflow().make_ndarray, attribute(source, "_table"))
    words = {"O": "string", "i": "int64", "f": "float"}
    key_type, value_type = words[keys.dtype.kind], words[values.dtype.kind]
    attributes = {
        f"keys_{key_type}s": keys.tolist(),
        f"values_{value_type}s": values.tolist(),
        f"default_{value_type}": default.item(),
    }
    given, outputs = node.input[1], node.output
    shapes, dtypes = [graph.get_shape(given)], node.output_dtypes
    graph.remove_node(node.name)
    graph.make_node(
        "LabelEncoder",
        [given],
        attributes,
        outputs=outputs,
        name=node.name,
        domain="ai.onnx.ml",
        shapes=shapes,
        dtypes=dtypes,
    )
