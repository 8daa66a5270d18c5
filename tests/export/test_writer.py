from pathlib import Path

import onnx
import pytest

from modelfix.core.options import OPSETS
from modelfix.export import writer
from tests.real_mxnet import mx
from tests.support import SAMPLES, assert_agree, nd, normal, repair, run_onnx, save


@pytest.mark.parametrize("opset", OPSETS)
def test_every_opset_passes_the_full_checker(opset):
    path = repair(SAMPLES / "model.json", opset=opset).files[-1]
    onnx.checker.check_model(path, full_check=True)
    assert onnx.load(path).opset_import[0].version == opset


def test_weights_above_the_limit_go_beside_the_model(monkeypatch):
    path = save(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=40), data=(1, 50))
    with monkeypatch.context() as patch:
        patch.setattr(writer, "EMBEDDED_BYTES_LIMIT", 1000)
        assert repair(path, validate=True).verdict == "verified"
    assert Path("model-fixed/model.onnx.data").stat().st_size == 40 * 50 * 4
    repair(path)
    assert not Path("model-fixed/model.onnx.data").exists()


def test_sparse_weights_are_exported_dense_and_written_back_sparse():
    table = normal(6, 2) * (normal(6, 1) > 0)
    lookup = mx.sym.Embedding(mx.sym.var("data"), input_dim=6, output_dim=2, name="e")
    mx.nd.save("model-0000.params", {"arg:e_weight": nd(table).tostype("row_sparse")})
    report = repair(save(lookup), inputs=["data=6"], validate=True)
    assert report.verdict == "verified"
    assert_agree(run_onnx(report, data=mx.nd.arange(6).asnumpy()), [table])
    assert mx.nd.load(report.files[1])["arg:e_weight"].stype == "row_sparse"
