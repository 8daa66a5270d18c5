"""`run.py MODULES SCRIPT...` runs each script on two processes, in the script's folder.

The MODULES, separated by commas, are imported once, before the processes are forked.
"""

import os
import runpy
import sys
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.connection import wait
from pathlib import Path

import c_lib
import core
import numpy as np


def work(script, rank, pipe):
    core.pipe = pipe
    os.environ.update(DMLC_NUM_WORKER="2", DMLC_WORKER_ID=str(rank))
    os.environ.update(BYTEPS_LOCAL_SIZE="1", BYTEPS_LOCAL_RANK="0")
    os.chdir(script.parent)
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")


def run(script):
    forking = get_context("fork")
    pipes = enumerate(forking.Pipe())
    workers = [forking.Process(target=work, args=(script, *each), daemon=True) for each in pipes]
    for worker in workers:
        worker.start()
    running = {worker.sentinel: worker for worker in workers}
    while running:
        worker = running.pop(wait(list(running))[0])
        worker.join()
        if worker.exitcode:
            sys.exit(f"{script} failed")


if __name__ == "__main__":
    if sys.argv[1] == "mxnet":
        np.bool = bool  # MXNet reads this alias, which NumPy 1.24 removed.
    for module in sys.argv[1].split(","):
        import_module(module)
    c_lib.install()
    autograph = sys.modules.get("tensorflow.python.autograph.core.config")
    if autograph:
        # Rewriting the helpers' Python takes a third of the time. The real workers still do it.
        helpers = ("byteps", "byteps_tensorflow_compat", "byteps_tf_keras_compat")
        autograph.CONVERSION_RULES += tuple(map(autograph.DoNotConvert, helpers))
    for name in sys.argv[2:]:
        run(Path(name).resolve())
