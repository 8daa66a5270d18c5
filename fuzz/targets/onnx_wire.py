"""Any bytes as an `.onnx` file: it is refused, or has the nodes that protobuf itself reads."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from modelfix.core.findings import Refusal
from modelfix.core.onnx_wire import read_skeleton
from modelfix.formats.onnx.importer import load


def _seed(size: int) -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name in "xy")
    weight = numpy_helper.from_array(np.ones(size, "float32"), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    return helper.make_model(graph).SerializeToString()


SEEDS = [_seed(2), _seed(600)]


def attempt(data: bytes, folder: Path) -> None:
    path = folder / "model.onnx"
    path.write_bytes(data)
    with suppress(Refusal):
        load(path)
        assert read_skeleton(path).graph.node == ModelProto.FromString(data).graph.node
