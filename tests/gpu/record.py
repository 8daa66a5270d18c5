"""Write the GPU checks' models with their frameworks' answers: `python -m tests.gpu.record`."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from tests.gpu.checks import RECORDED
from tests.real_mxnet import mx
from tests.support import normal, repair, run_mxnet, save
from tests.tensorflow_support import META, checkpoint, data, dense, run_tensorflow, tf

sym = mx.sym
DATA = sym.var("data")


def convolutions():
    x = sym.BatchNorm(
        sym.Convolution(DATA, kernel=(3, 3), num_filter=16, pad=(1, 1)), fix_gamma=False
    )
    x = sym.Pooling(sym.relu(x), kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    x = x + sym.Convolution(x, kernel=(3, 3), num_filter=16, pad=(1, 1), num_group=16)
    x = sym.Deconvolution(sym.LRN(x, nsize=3), kernel=(2, 2), stride=(2, 2), num_filter=4)
    return sym.contrib.BilinearResize2D(x, height=9, width=11, name="y")


def attention():
    x = sym.LayerNorm(sym.Embedding(DATA, input_dim=20, output_dim=16))
    weights = sym.softmax(sym.batch_dot(x, x, transpose_b=True) / 4)
    return sym.LeakyReLU(sym.batch_dot(weights, x), act_type="gelu", name="y")


def boxes():
    rows = sym.reshape(sym.sigmoid(sym.FullyConnected(DATA, num_hidden=60)), (0, 10, 6))
    return sym.contrib.box_nms(rows, overlap_thresh=0.3, in_format="center", name="y")


def recurrent():
    state = sym.zeros((2, 2, 8))
    how = {"mode": "lstm", "state_size": 8, "num_layers": 1, "bidirectional": True}
    return sym.RNN(DATA, sym.var("rnn_weight"), state, state, name="y", **how)


MXNET = {
    "convolutions": (convolutions(), normal(2, 3, 14, 14)),
    # Wide enough for TF32 to show.
    "dense": (sym.FullyConnected(DATA, num_hidden=32, name="y"), normal(16, 256)),
    "attention": (attention(), np.arange(12, dtype="float32").reshape(2, 6)),
    "boxes": (boxes(), normal(2, 8)),
    "recurrent": (recurrent(), normal(5, 2, 4)),
}


def control_flow():
    x = normal(4, 3)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with checkpoint():
            hidden = dense(data(None, 3), "one", 3)
            _, hidden = tf.while_loop(
                lambda n, _: n < 3, lambda n, h: (n + 1, tf.tanh(h) * 2), [0, hidden]
            )
            tf.identity(
                tf.cond(tf.reduce_sum(hidden) > 0, lambda: hidden + 1, lambda: -hidden), name="y"
            )
        export = next(name for name in repair(META, outputs=["y"]).files if name.endswith(".onnx"))
        shutil.copy(export, RECORDED / "control-flow.onnx")
        samples = {
            f"{n}/{k}": v
            for n, each in enumerate([x, -x])
            for k, v in (("x", each), ("y", run_tensorflow(META, "y", x=each)))
        }
    np.savez(RECORDED / "control-flow.npz", **samples)


def main():
    shutil.rmtree(RECORDED, ignore_errors=True)
    RECORDED.mkdir()
    with chdir(RECORDED):
        for name, (symbol, x) in MXNET.items():
            (y,) = run_mxnet(save(symbol, name, data=x.shape), Path(f"{name}-0000.params"), data=x)
            np.savez(f"{name}.npz", data=x, y=y)
    control_flow()


if __name__ == "__main__":
    main()
