# fmt: off
"""Functions for Lambdas, in the syntax that every Python from 2.7 reads.

`PYTHON functions.py` adds their bytecode in that Python to functions.json.
"""

import base64
import json
import marshal
import sys

if __name__ != "__main__":
    from tf_keras import backend as K


def arithmetic(x):
    y = -x / 255.0 - 0.5
    y *= 2 ** 3
    return y * [1.0, 2.0, 3.0, 4.0] + abs(x) ** 0.5


def slices(x, start=1):
    first, second = x[:, start:], x[..., :-1, ::-1]
    first, second = second, first
    return (first - second)[:][:, None]


def calls(x):
    from tensorflow import concat
    return K.sum(concat([x, K.square(x)], axis=-1), axis=(1,), keepdims=True)


def branches(x, mode=None, is_doubled=False):
    if mode is None:
        x = x + 1
    elif mode == "exp" and not is_doubled:
        x = K.exp(x)
    else:
        x = -x
    return x * 2 if is_doubled else x * ((mode and 5) or 3)


def _closing(factor):
    def closure(x):
        return x * factor
    return closure


CALLS = [
    (arithmetic, {}),
    (slices, {}),
    (calls, {}),
    (branches, {}),
    (branches, {"mode": "exp"}),
    (branches, {"mode": "exp", "is_doubled": True}),
    (_closing(0.3), {}),
]

if __name__ == "__main__":
    with open("functions.json") as file:  # noqa: PTH123
        known = json.load(file)
    known[".".join(map(str, sys.version_info[:2]))] = {
        function.__name__: base64.b64encode(marshal.dumps(function.__code__)).decode()
        for function, _ in CALLS
    }
    with open("functions.json", "w") as file:  # noqa: PTH123
        json.dump(known, file, indent=1, sort_keys=True)
