"""The entry points of BytePS's `c_lib` libraries. BytePS's own Python calls them."""

import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace

import core


def install():
    """Answer for each `c_lib` that BytePS loads. The framework must be imported already."""
    load = ctypes.CDLL
    ctypes.CDLL = lambda path, *rest, **named: (
        BY_CTYPES if Path(path or "").name.startswith("c_lib.") else load(path, *rest, **named)
    )
    sys.modules["byteps.torch.c_lib"] = TORCH
    if loader := sys.modules.get("tensorflow.python.framework.load_library"):
        loader.load_op_library = lambda _: SimpleNamespace(byteps_push_pull=tensorflow_push_pull)


def tensorflow_push_pull(tensor, name, input_name):
    import tensorflow as tf

    key = input_name.encode()
    total = tf.numpy_function(lambda array: core.push(key, array)(), [tensor], tensor.dtype)
    return tf.reshape(total, tensor.shape, name)


def mxnet_declare(name, *compressor):
    core.declare(name.value)
    return 0


def mxnet_push_pull(handle, name, version, priority, is_average):
    import mxnet as mx

    assert not is_average, "the helpers divide by themselves"
    shared = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXShallowCopyNDArray(handle, ctypes.byref(shared)))
    array = mx.nd.NDArray(shared)
    array[:] = core.push(name.value, array.asnumpy())()
    return 0


def torch_push_pull(tensor, output, average, name, version, priority):
    assert not average, "the helpers divide by themselves"
    assert output is tensor, "on the CPU, BytePS writes the sum into its input"
    values = tensor.detach().numpy()
    pull = core.push(name, values)
    return lambda: values.__setitem__(..., pull())


BY_CTYPES = SimpleNamespace(
    byteps_lazy_init=core.init,
    byteps_shutdown=core.shutdown,
    byteps_rank=core.rank,
    byteps_size=core.size,
    byteps_local_rank=lambda: 0,
    byteps_local_size=lambda: 1,
    byteps_tensorflow_declare_tensor=lambda name: core.declare(name.value),
    byteps_mxnet_declare_tensor=mxnet_declare,
    byteps_mxnet_push_pull_async=mxnet_push_pull,
)
TORCH = SimpleNamespace(
    byteps_torch_declare_tensor=core.declare,
    byteps_torch_wait_and_clear=lambda wait: wait(),
    **{
        f"byteps_torch_push_pull_async_torch_{kind}Tensor": torch_push_pull
        for kind in ("Byte", "Int", "Long", "Half", "Float", "Double")
    },
)
