"""ONNX files, read with onnx's own messages, however broken their graph is.

`load` is the entry. The modules beside it resolve names, read tensors and write the file back.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TypeProto, checker, helper, numpy_helper, shape_inference

from modelfix.core.faults import BROKEN_GRAPH, NOT_A_MODEL
from modelfix.core.files import impostor
from modelfix.core.findings import Refusal, counted, listed
from modelfix.core.graph import Graph, Model, Node, Value
from modelfix.core.limits import PROTOBUF_BYTES
from modelfix.core.onnx_protos import all_graphs, all_names
from modelfix.core.onnx_wire import read_skeleton
from modelfix.formats.onnx.graph.records import node_record, tensor_name
from modelfix.formats.onnx.importer.saving import REBUILT_FIELDS, Naming, fill_graph
from modelfix.formats.onnx.importer.tensors import data_files
from modelfix.formats.onnx.importer.wiring import Scope, operator


@dataclass(eq=False, kw_only=True)
class OnnxModel(Model):
    """An ONNX model. `shell` is the file's message without the main graph's nodes and tensors.

    The model's local functions stay in `shell`, and are not read into graphs.
    """

    format = "onnx"
    scope_separator = "/"

    shell: ModelProto
    data_files: list[Path] = field(default_factory=list)
    # The opset to convert to, on the way out.
    target_opset: int | None = None
    # Whether the nodes were written before opset 7, when a PRelu's slope lay along the channels.
    predates_broadcasting: bool = False

    @property
    def opset(self) -> int | None:
        """The opset of ONNX's default domain, or None if the model states none."""
        own = (each.version for each in self.shell.opset_import if each.domain in ("", "ai.onnx"))
        return max(own, default=None)

    def set_opset(self, opset: int) -> None:
        """State another opset for the model and its functions. No node is converted."""
        for owner in (self.shell, *self.shell.functions):
            for entry in owner.opset_import:
                if not entry.domain:
                    entry.version = opset

    def sources(self) -> list[Path]:
        return [self.path, *self.data_files]

    def bind_weights(self) -> None:
        """Do nothing: an initializer holds its own weight, whatever it is called."""

    def source_name(self, node: Node) -> str:
        # A node is named after its first output, but `origin` has the operator's own name.
        if node.is_variable:
            return super().source_name(node)
        return next(filter(None, node_record(node).proto.output), node.name)

    def output_names(self, node: Node, name: str) -> list[str]:
        """Return the names that a node's other outputs would get from `rename(node, name)`."""
        if node.is_variable:
            return []
        suffix, record = name.removeprefix(node.name), node_record(node)
        return [n + suffix for port, n in enumerate(record.outputs) if n and port != record.main]

    def rename(self, node: Node, name: str) -> None:
        """Rename a node to its old name plus a suffix. Its other outputs get that suffix too."""
        if not node.is_variable:
            suffix = name.removeprefix(node.name)
            record = node_record(node)
            record.outputs = [output + suffix if output else "" for output in record.outputs]
        super().rename(node, name)

    def identity(self, value: Value, name: str) -> Node:
        return self.new_node("Identity", tensor_name(value), value)

    def new_node(self, op: str, name: str, *inputs: Value, **attributes: Any) -> Node:
        """Return an operator with one output called `name`. The caller adds it to a graph."""
        node = operator(helper.make_node(op, [], [name], **attributes))
        node.inputs = list(inputs)
        return node

    def new_constant(self, name: str, values: Any, dtype: str) -> Node:
        """Return a Constant node that holds `values`. The caller adds it to a graph."""
        tensor = numpy_helper.from_array(np.asarray(values, dtype))
        return self.new_node("Constant", name, value=tensor)

    def other_weights(self, names: Iterable[str]) -> Path | None:
        return None

    def files(self) -> dict[str, Iterable[bytes]]:
        """Return no files: for an ONNX model, the export is the repaired file."""
        return {}

    def message(self, graph: Graph, naming: Naming = tensor_name) -> ModelProto:
        """Return the model's protobuf message, with `graph` as its graph.

        `naming` gives each tensor its name. Large weights remain references into the source files.
        """
        proto = ModelProto()
        proto.CopyFrom(self.shell)
        fill_graph(proto.graph, graph, naming)
        return proto

    def inferred_types(
        self, graph: Graph | None = None, opset: int | None = None
    ) -> dict[Value, TypeProto]:
        """Return the type of each value that onnx can infer from the inputs and the operators.

        The types that the file records for inner tensors and outputs are ignored, since they may be
        stale. With an `opset`, the nodes are read under that one.
        """
        # Each value gets a fresh name, because the graph's own names may not be unique yet.
        names: dict[Value, str] = {}
        proto = self.message(graph or self.graph, lambda v: names.setdefault(v, f"t{len(names)}"))
        proto.ir_version = max(proto.ir_version, 4)  # Before that, only inputs have a type.
        for entry in proto.opset_import:
            if opset and not entry.domain:
                entry.version = opset
        for each in (proto.graph, *all_graphs(proto.graph.node)):
            del each.value_info[:]
            for output in each.output:
                output.ClearField("type")
        with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
            proto = shape_inference.infer_shapes(proto)
        types = {}
        for each in (proto.graph, *all_graphs(proto.graph.node)):
            for tensor in each.initializer:
                types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            infos = (*each.input, *each.value_info, *each.output)
            types |= {info.name: info.type for info in infos if info.type.WhichOneof("value")}
        return {value: types[name] for value, name in names.items() if name in types}


def load(path: Path) -> OnnxModel:
    """Return the model in an ONNX file, with its large weights left on disk.

    Raises `Refusal` if the file or its data is damaged, or if it reads a tensor that nothing
    defines.
    """
    proto = _read(path)
    if garbled := dict.fromkeys(name for name in all_names(proto) if isinstance(name, bytes)):
        names = [name.decode(errors="backslashreplace") for name in garbled]
        message = f"{path.name} has names that are not UTF-8: {listed(names)}\nExport it again"
        raise Refusal(BROKEN_GRAPH.unfixed(message, names))
    files = data_files(proto, path)
    scope = Scope(proto.graph, path)
    if names := list(scope.undefined):
        message = (
            f"{path.name} reads {counted(len(names), 'tensor')} that nothing defines\n"
            f"{listed(names)}\nThe file does not say what was meant: export it again"
        )
        raise Refusal(BROKEN_GRAPH.unfixed(message, names))
    shell = ModelProto()
    shell.CopyFrom(proto)
    for name in REBUILT_FIELDS:
        shell.graph.ClearField(name)
    graphs = scope.graph.with_subgraphs()
    weights = [node.weight for graph in graphs for node in graph.nodes if node.weight]
    return OnnxModel(path=path, graph=scope.graph, weights=weights, shell=shell, data_files=files)


def _read(path: Path) -> ModelProto:
    """Return a file's message without its large weights, or raise `Refusal`."""
    damaged = f"{path.name} is cut off, or is no ONNX model\nDownload or export it again"
    try:
        if not path.is_file():
            why = f"{path} does not exist" if not path.exists() else f"{path} is no ordinary file"
        elif not (why := impostor(path) or ""):
            PROTOBUF_BYTES.check(path.stat().st_size, path.name)
            proto = read_skeleton(path)
            # A file that is cut off between two fields still parses.
            if proto.graph.output:
                return proto
            why = damaged
    except DecodeError:
        why = damaged
    except OSError as error:
        why = f"{path} cannot be read: {error.strerror}"
    raise Refusal(NOT_A_MODEL.unfixed(why))
