"""An ONNX file that is sound protobuf and says odd things: repair foresees it."""

from pathlib import Path

import onnx

from fuzz.edits import chosen, edit_message, edits_in
from fuzz.support import repair

SEEDS: list[bytes] = []

_MODELS = [
    """<ir_version: 8, opset_import: ["": 17, "own": 1]>
    net (float[N, 2] x, bool on) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        h = MatMul(x, w)
        a = own.twice<slope = 0.5>(h)
        y = If(on) <then_branch = yes () => (float[N, 2] t) { t = Add(a, x) },
                    else_branch = no () => (float[N, 2] e) { e = Softmax<axis = 1>(a) }> }
    <domain: "own", opset_import: ["": 17]>
    twice <slope> (x) => (y) { s = Add(x, x)  y = LeakyRelu<alpha: float = @slope>(s) }""",
    """<ir_version: 3, opset_import: ["": 7]>
    net (float[1, 1, 2, 2] x, float[1] w = {2}, int64[2] size = {1, 16}) => (float[1, 16] y) {
        p = PRelu(x, w)
        b = BatchNormalization<spatial = 1>(p, w, w, w, w)
        u = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(b)
        y = Reshape(u, size) }""",
]


def attempt(data: bytes, folder: Path) -> None:
    model = onnx.parser.parse_model(chosen(_MODELS, sum(data[:1])))
    weight = model.graph.initializer[0]
    (folder / "weights.bin").write_bytes(onnx.numpy_helper.to_array(weight).tobytes())
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", "weights.bin"), ("offset", "0")):
        weight.external_data.add(key=key, value=value)
    for edit in edits_in(data):
        edit_message(model, *edit)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    repair(folder / "model.onnx")
