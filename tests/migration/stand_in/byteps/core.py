"""What BytePS's compiled core does, for two processes that a pipe connects.

It keeps the core's traps: ranks pair tensors by the order of declaration, a name holds one size,
an empty tensor is an error, and the rank and size are 0 and 1 before init().
"""

import os
from collections import defaultdict
from queue import Queue
from threading import Lock, Thread

import numpy as np

pipe = None  # run.py connects it.
_PATIENCE = 60
_TYPES = {"uint8", "int32", "int64", "float16", "float32", "float64"}
_place = {"rank": 0, "size": 1}
_keys, _layouts, _arrived = {}, {}, defaultdict(Queue)
_sending, _queues, _started = Lock(), Lock(), Lock()


def init():
    assert _started.acquire(blocking=False), "a second init() starts BytePS's threads again"
    _place.update(rank=int(os.environ["DMLC_WORKER_ID"]), size=int(os.environ["DMLC_NUM_WORKER"]))
    Thread(target=_receive, daemon=True).start()


def shutdown():
    pipe.close()


def rank():
    return _place["rank"]


def size():
    return _place["size"]


def local_rank():
    return 0


def local_size():
    return 1


def declare(name):
    return _keys.setdefault(name, len(_keys))


def push(name, array):
    """Send the array, and return a function that waits for the sum."""
    assert size() > 1, "BytePS writes no result before init(), or with one process"
    assert array.size, "BytePS aborts on an empty tensor"
    assert array.dtype.name in _TYPES, f"BytePS has no {array.dtype}"
    key, own = declare(name), np.array(array)
    assert _layouts.setdefault(key, own.nbytes) == own.nbytes, f"{name} changed its size"
    with _sending:
        pipe.send((key, own))

    def pull():
        other = _queue(key).get(timeout=_PATIENCE)
        assert (other.size, other.dtype) == (own.size, own.dtype), f"{name} met another tensor"
        return np.asarray(own + other.reshape(own.shape))

    return pull


def _queue(key):
    with _queues:
        return _arrived[key]


def _receive():
    while True:
        key, array = pipe.recv()
        _queue(key).put(array)


def compression(cast):
    """Return `Compression` for a framework. `cast(tensor, dtype)` takes None for float16."""

    class Plain:
        compress = staticmethod(lambda tensor: (tensor, None))
        decompress = staticmethod(lambda tensor, _: tensor)

    class Half:
        decompress = staticmethod(cast)

        @staticmethod
        def compress(tensor):
            return cast(tensor, None) if "float" in str(tensor.dtype) else tensor, tensor.dtype

    class Compression:
        none, fp16 = Plain, Half

    return Compression
