"""The programs in torch_programs/, and the results that Horovod gave for them.

To record the results again, pass the command that starts a script on `{size}` Horovod workers:

    python -m tests.migration.torch_results "horovodrun -np {size} python" [NAME...]
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.migration import results

PROGRAMS = Path(__file__).with_name("torch_programs")
ANSWERS = Path(__file__).with_name("torch_answers")
SIZES = (2, 3)
# This one works out its own answer.
NAMES = sorted({path.stem for path in PROGRAMS.glob("*.py")} - {"beyond_horovod"})


def copy_program(name, folder):
    """Copy a program into `folder`, and return its script."""
    folder.mkdir(exist_ok=True)
    shutil.copy(results.PROGRAMS / "record.py", folder)
    return Path(shutil.copy(PROGRAMS / f"{name}.py", folder))


def saved(script, size, **options):
    """Return each rank's results."""
    files = (script.with_name(f"rank{rank}.json") for rank in range(size))
    return [json.loads(each.read_text(), **options) for each in files]


def answer(name, size):
    """Return what each of Horovod's ranks saved. A line of the file is one entry of one rank."""
    ranks = [{} for _ in range(size)]
    for line in (ANSWERS / f"{name}.jsonl").read_text().splitlines():
        its_size, rank, key, value = json.loads(line)
        if its_size == size:
            ranks[rank][key] = value
    return ranks


def record(name, command):
    lines = []
    for size in SIZES:
        with TemporaryDirectory() as folder:
            script = copy_program(name, Path(folder))
            launcher = shlex.split(command.format(size=size))
            subprocess.run([*launcher, script.name], cwd=folder, check=True)
            ranks = saved(script, size, parse_float=lambda text: float(f"{float(text):.7g}"))
        lines += [[size, rank, *entry] for rank in range(size) for entry in ranks[rank].items()]
    (ANSWERS / f"{name}.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in lines))


if __name__ == "__main__":
    for name in sys.argv[2:] or NAMES:
        record(name, sys.argv[1])
