"""Run the GPU checks, and exit 1 if one fails."""

import os
import sys
import tempfile
import time
from contextlib import chdir

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from tests.gpu.checks import checks


def main():
    failed = 0
    for name, check in checks("cuda").items():
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            try:
                outcome = f"ok    {check()}"
            except AssertionError as error:
                outcome, failed = f"FAIL  {error}", failed + 1
        print(f"{time.monotonic() - started:5.1f} s  {name:<32}{outcome}", flush=True)
    print(f"{failed} failed" if failed else "all passed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
