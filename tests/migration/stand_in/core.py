"""What BytePS's compiled core and its server do, for two processes that a pipe connects.

It keeps their traps: ranks pair tensors by the order of declaration, a name holds one size, an
empty tensor is an error, and the rank and size are 0 and 1 before init(). The server's race, which
a real run meets only now and then, is an error every time.
"""

import os
from collections import defaultdict
from itertools import count
from queue import Queue
from threading import Lock, Thread

import numpy as np

pipe = None  # run.py connects it.
_PATIENCE = 60
_TYPES = {"uint8", "int32", "int64", "float16", "float32", "float64"}
_place = {"rank": 0, "size": 1}
_keys, _layouts, _arrived = {}, {}, defaultdict(Queue)
_sending, _queues, _started = Lock(), Lock(), Lock()
# When each name's sum was last pulled, and when each pulled sum had been pushed.
_clock, _pulled_at, _pushed_at = count(1), {}, [0]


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


def declare(name):
    return _keys.setdefault(name, len(_keys))


def push(name, array):
    """Send the array, and return a function that waits for the sum."""
    assert size() > 1, "BytePS writes no result before init(), or with one process"
    assert array.size, "BytePS aborts on an empty tensor"
    assert array.dtype.name in _TYPES, f"BytePS has no {array.dtype}"
    key, own, now = _keys[name], np.array(array), next(_clock)
    assert _layouts.setdefault(key, own.nbytes) == own.nbytes, f"{name} changed its size"
    # The server has one buffer for a name. Only a later sum shows that the other rank has read it.
    assert _pulled_at.get(key, -1) < max(_pushed_at), f"{name} can overwrite its last sum"
    _pulled_at[key] = float("inf")
    with _sending:
        pipe.send((key, own))

    def pull():
        other = _queue(key).get(timeout=_PATIENCE)
        assert (other.size, other.dtype) == (own.size, own.dtype), f"{name} met another tensor"
        _pulled_at[key] = next(_clock)
        _pushed_at.append(now)
        return np.asarray(own + other.reshape(own.shape))

    return pull


def _queue(key):
    with _queues:
        return _arrived[key]


def _receive():
    while True:
        key, array = pipe.recv()
        _queue(key).put(array)
