"""Usage: python -m tests.formats.mxnet.quantizing NAME... MXNet quantizes each of these networks.

It writes each as a checkpoint, and for those of RECIPES an input and its answer in NAME.npz.
It needs MKL-DNN for that, which the tests' own process has switched off for good.
"""

import os
import sys

import numpy as np

from tests.real_mxnet import mx
from tests.support import initialised, nd, normal, run_mxnet, save

IMAGE, SEQUENCE = (4, 3, 16, 16), (6, 4, 8)
sym = mx.sym


def convolved(x, filters=8, norm=True, **attributes):
    y = sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=filters, **attributes)
    return sym.BatchNorm(y, fix_gamma=False) if norm else y


def relu(x):
    return sym.Activation(x, act_type="relu")


def dense(x, units=16, **attributes):
    return sym.FullyConnected(x, num_hidden=units, **attributes)


def residual(x):
    x = sym.Pooling(relu(convolved(x)), kernel=(2, 2), stride=(2, 2))
    x = relu(convolved(relu(convolved(x, no_bias=True))) + x)
    x = relu(convolved(x, 16, stride=(2, 2)) + convolved(relu(convolved(x)), 16, stride=(2, 2)))
    return dense(relu(dense(sym.Pooling(x, kernel=(2, 2), pool_type="avg", stride=(2, 2)))))


def mobile(x):
    x = sym.clip(convolved(x), 0, 6)
    x = sym.clip(convolved(x, num_group=8), 0, 6)
    return convolved(sym.LeakyReLU(convolved(x, norm=False), slope=0.1))


def branches(x):
    a, b = relu(convolved(x, 16)), relu(convolved(x, 16, norm=False))
    return dense(sym.flatten(sym.concat(a, sym.Pooling(b, kernel=(3, 3), pad=(1, 1)))))


def sums(x):
    a, b = relu(convolved(x)), convolved(x, norm=False)
    pooled_a, pooled_b = (sym.Pooling(each, kernel=(3, 3), pad=(1, 1)) for each in (a, b))
    return dense(relu(sym.BatchNorm(a + pooled_a) + (pooled_b + a)))


def preactivated(x):
    x = relu(convolved(x))
    return dense(convolved(relu(convolved(x))) + x)


def gated(x):
    return dense(dense(x) * dense(x))


def perceptron(x):
    return dense(sym.tanh(dense(relu(dense(sym.Activation(dense(x), act_type="sigmoid"))))))


def attention(x):
    packed = dense(x, 24, flatten=False)
    scores = sym.contrib.interleaved_matmul_selfatt_qk(packed, heads=2)
    mixed = sym.contrib.interleaved_matmul_selfatt_valatt(packed, sym.softmax(scores), heads=2)
    return dense(mixed, flatten=False)


def by_hand(x):
    """The first quantizer, which takes its range as inputs."""
    parts = sym.contrib.quantize(dense(x), sym.min(x) * 2, sym.max(x) * 2, out_type="int8")
    return sym.contrib.dequantize(*parts)


def lookup(x):
    return dense(sym.Embedding(x, input_dim=20, output_dim=8))


# Each network, with its input's shape, the backend that fuses it, and what it is quantized with.
FUSED = "MKLDNN_QUANTIZE"
RECIPES = {
    "residual": (residual, IMAGE, FUSED, {}),
    "residual-uncalibrated": (residual, IMAGE, FUSED, {"calib_mode": "none"}),
    "residual-float": (residual, IMAGE, "MKLDNN", None),
    "norm-float": (lambda x: sym.contrib.BatchNormWithReLU(convolved(x)), IMAGE, None, None),
    "mobile": (mobile, IMAGE, FUSED, {}),
    "grouped": (lambda x: convolved(relu(convolved(x)), num_group=2), IMAGE, FUSED, {}),
    "branches": (branches, IMAGE, FUSED, {"quantize_mode": "full"}),
    "sums": (sums, IMAGE, FUSED, {"quantize_mode": "full"}),
    "sums-uncalibrated": (preactivated, IMAGE, FUSED, {"calib_mode": "none"}),
    "preactivated": (preactivated, IMAGE, FUSED, {}),
    "gated": (gated, (4, 12), FUSED, {"quantize_mode": "full"}),
    "perceptron": (perceptron, (4, 12), FUSED, {}),
    "perceptron-channels": (perceptron, (4, 12), FUSED, {"quantize_granularity": "channel-wise"}),
    "perceptron-unfused": (perceptron, (4, 12), None, {}),
    "convolution-unfused": (
        lambda x: convolved(sym.abs(x), norm=False),
        IMAGE,
        None,
        {"quantized_dtype": "uint8"},
    ),
    "attention": (attention, SEQUENCE, FUSED, {}),
    "by-hand": (by_hand, (4, 12), None, None),
    "lookup": (lookup, (4, 5), FUSED, {"quantize_mode": "full"}),
}


def write(name):
    network, shape, backend, settings = RECIPES[name]
    with mx.name.NameManager():
        symbol = network(sym.var("data"))
    save(symbol, name, data=shape)
    _, weights, states = mx.model.load_checkpoint(name, 0)
    weights = {key: x / np.sqrt(np.prod(x.shape[1:])) * 2 for key, x in weights.items()}
    if backend:
        symbol = symbol.get_backend_symbol(backend)
    if settings is not None:
        values = abs(normal(*shape)) * 8 if network is lookup else normal(*shape)
        settings = {"calib_mode": "naive", "quantized_dtype": "auto", **settings}
        batches = mx.io.NDArrayIter(nd(values), batch_size=shape[0])
        symbol, weights, states = mx.contrib.quantization.quantize_model(
            symbol, weights, states, label_names=(), calib_data=batches, logger=None, **settings
        )
        if backend:
            symbol = symbol.get_backend_symbol(backend)
    mx.model.save_checkpoint(name, 0, symbol, weights, states)
    data = (
        np.floor(abs(normal(*shape, seed=1)) * 8) if network is lookup else normal(*shape, seed=1)
    )
    (answer,) = run_mxnet(f"{name}-symbol.json", f"{name}-0000.params", data=data)
    np.savez(name, data=data, answer=answer)


def write_gluon(name):
    """A network of Gluon's zoo, through `quantize_net`."""
    network, images = mx.gluon.model_zoo.vision.get_model(name), normal(4, 3, 224, 224)
    initialised(network, images[:1])
    batches = mx.io.NDArrayIter(nd(images), batch_size=4)
    network = mx.contrib.quantization.quantize_net(
        network, calib_data=batches, calib_mode="naive", logger=None
    )
    network.hybridize()
    network(nd(images[:1]))
    network.export(name)


if __name__ == "__main__":
    os.environ["MXNET_MKLDNN_ENABLED"] = "1"
    for each in sys.argv[1:]:
        (write if each in RECIPES else write_gluon)(each)
