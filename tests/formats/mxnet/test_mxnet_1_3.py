"""The release that shows the faults: it fails on the samples, and works on their repairs.

MXNET_1_3_PYTHON names a Python 3.6 with mxnet==1.3.0.
"""

import json
import os
import subprocess

import numpy as np
import pytest

from tests.support import SAMPLES, repair, run_mxnet

PYTHON = os.environ.get("MXNET_1_3_PYTHON")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON, reason="MXNET_1_3_PYTHON is unset")]

IMPORT_AND_RUN = """
import sys, mxnet as mx
net = mx.gluon.SymbolBlock.imports(sys.argv[1], ["data0", "data1"], sys.argv[2])
image = mx.nd.arange(192).reshape((1, 3, 8, 8)) / 192
print(net(image, 1 - image).asnumpy().tolist())
"""
GRADIENT = """
import sys, mxnet as mx
executor = mx.sym.load(sys.argv[1]).simple_bind(mx.cpu(), a=(1,))
executor.forward(is_train=True, a=mx.nd.array([3]))
executor.backward(mx.nd.ones(1))
print(executor.grad_dict["a"].asnumpy().tolist())
"""
OPTIONS = [{}, {"prefix": "p"}, {"untie": True}]


def in_1_3(program, *files):
    return subprocess.run([PYTHON, "-c", program, *map(str, files)], capture_output=True, text=True)


@pytest.mark.parametrize("options", [*OPTIONS, {"rename": {"net_tower": "twin"}}], ids=str)
def test_a_shared_block(options):
    files = SAMPLES / "model.json", SAMPLES / "model.params"
    assert "There are multiple outputs with name" in in_1_3(IMPORT_AND_RUN, *files).stderr
    image = np.arange(192, dtype="float32").reshape(1, 3, 8, 8) / 192
    got = json.loads(in_1_3(IMPORT_AND_RUN, *repair(files[0], **options).files[:2]).stdout)
    np.testing.assert_allclose(got, run_mxnet(*files, data0=image, data1=1 - image)[0], rtol=1e-5)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_twin_variables(options):
    path = SAMPLES / "twins-symbol.json"
    assert in_1_3(GRADIENT, path).returncode
    assert json.loads(in_1_3(GRADIENT, repair(path, **options).files[0]).stdout) == [6]
