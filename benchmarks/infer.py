"""Usage: infer.py ONNX [LEVEL]. Runs a model on onnxruntime, on one thread.

LEVEL is the name of a graph optimization level.
"""

import os
import sys
from typing import Any

import numpy as np

INFERENCES = 40
SIDE, TOKENS = 224, 64


def sample(declared: Any) -> Any:
    """Return one image or sequence of features, or else a row of tokens."""
    if "int" in declared.type:
        return np.ones((1, TOKENS), np.int32)
    sizes = (size if isinstance(size, int) else SIDE for size in declared.shape[1:])
    return np.random.default_rng(0).random((1, *sizes), np.float32)


def main(path: str, level: str = "ORT_ENABLE_ALL") -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {each.name: sample(each) for each in session.get_inputs()}
    for _ in range(INFERENCES):
        session.run(None, feeds)


if __name__ == "__main__":
    main(*sys.argv[1:])
