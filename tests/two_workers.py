"""`$MODELFIX_TWO_WORKERS LIBRARY SCRIPT` must run SCRIPT on two workers, in the working folder."""

import os
import shlex
import subprocess

import pytest

COMMAND = shlex.split(os.environ.get("MODELFIX_TWO_WORKERS", ""))
needs_two_workers = pytest.mark.skipif(not COMMAND, reason="MODELFIX_TWO_WORKERS is not set")


def on_two_workers(library, script, **variables):
    return subprocess.run(
        [*COMMAND, library, script],
        # Importing TensorFlow 2 sets this, and TensorFlow 1 would obey it.
        env={k: v for k, v in os.environ.items() if k != "TF2_BEHAVIOR"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
