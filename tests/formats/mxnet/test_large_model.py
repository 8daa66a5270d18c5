"""A model beyond protobuf's 2 GiB. It takes about 7 GB of disk and as much memory."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.real_mxnet import mx
from tests.support import assert_agree, normal, repair, run_onnx, save

pytestmark = pytest.mark.slow

ROWS, WIDTH = 2**19 + 2**12, 2**10
DENSE = normal(3, WIDTH)


@pytest.fixture
def model(tmp_path):
    """The table alone is above 2 GiB, and the dense layer's weights lie behind it."""
    rows = mx.sym.Embedding(mx.sym.var("data"), input_dim=ROWS, output_dim=WIDTH, name="table")
    graph = save(mx.sym.FullyConnected(rows, num_hidden=3, no_bias=True, name="dense"))
    mx.random.seed(0)
    table = mx.nd.random.uniform(-1, 1, (ROWS, WIDTH))
    mx.nd.save(
        "model-0000.params", {"arg:table_weight": table, "arg:dense_weight": mx.nd.array(DENSE)}
    )
    ends = np.stack([table[0].asnumpy(), table[ROWS - 1].asnumpy()])
    del table
    yield graph, ends
    shutil.rmtree(tmp_path)  # pytest would keep it for three more runs.


def test_it_is_streamed_into_external_data_and_verified(model):
    graph, ends = model
    tracemalloc.start()
    try:
        report = repair(graph, validate=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.verdict == "verified", report.findings
    assert peak < 2**26
    assert Path("model-fixed/model.onnx.data").stat().st_size > 2**31
    assert Path("model-fixed/model.onnx").stat().st_size < 2**12
    assert_agree(run_onnx(report, data=np.float32([0, ROWS - 1])), [ends @ DENSE.T])
