"""The results of the export and of its source are read in two threads at once."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from modelfix.validation.child import _load, _save


def test_two_threads_read_results_while_garbage_is_collected():
    """Python 3.11 raises SystemError if threads at different depths take turns in `ast.parse`."""
    _save(path := Path("results.npz"), [[np.ones(2)] * 5])

    def read(depth):
        return read(depth - 1) if depth else sum(np.sum(_load(path)) for _ in range(100))

    def let_the_other_run(*_):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_the_other_run)
    gc.set_threshold(5, 10**6)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert [*pool.map(read, (0, 2))] == [1000, 1000]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_the_other_run)
