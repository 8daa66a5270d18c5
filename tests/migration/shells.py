"""Run ported commands for real, with tools that write down how they were called."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.migration.support import TRAIN, migrated, write

_SKIP_TO_THE_PROGRAM = (
    'until [ "$1" = env ] || [ "$1" = bpslaunch ] || [ "$1" = python ]; do shift; done'
)
TOOLS = {
    # Like the real one, it joins its arguments and hands them to a shell.
    "bpslaunch": '#!/bin/sh\nLAUNCHED_IN=${PLACE:-host} sh -c "${*:-python}"\n',
    "python": f"""#!{sys.executable} -S
import json, os, sys
json.dump({{**os.environ, "arguments": sys.argv[1:]}}, open(f"call.{{os.getpid()}}", "w"))
""",
    "srun": """#!/bin/sh
while [ "${1#--}" != "$1" ]; do SRUN="${SRUN:+$SRUN }$1"; shift; done
SRUN=$SRUN SLURM_PROCID=1 SLURM_CPUS_PER_TASK=99 exec "$@"
""",
    "scontrol": "#!/bin/sh\necho node7; echo node8\n",
    "singularity": f'#!/bin/sh\n{_SKIP_TO_THE_PROGRAM}\nPLACE=image exec "$@"\n',
    "shifter": f'#!/bin/sh\n{_SKIP_TO_THE_PROGRAM}\nPLACE=image exec "$@"\n',
    "docker": f'#!/bin/sh\n{_SKIP_TO_THE_PROGRAM}\nexec env -i PATH="$PATH" PLACE=image "$@"\n',
}
TOOLS["torchrun"] = TOOLS["python"]


def calls_of(command, **variables):
    """Return the command's run, and the environment and arguments of each program it started."""
    for name, text in TOOLS.items():
        write({f"bin/{name}": text})
        Path("bin", name).chmod(0o755)
    path = os.pathsep.join([str(Path("bin").resolve()), os.environ["PATH"]])
    run = subprocess.run(
        command, env={"PATH": path, **variables}, capture_output=True, text=True, timeout=60
    )
    return run, [json.loads(each.read_text()) for each in Path().glob("call.*")]


def start(command, **variables):
    """Return the command's run, and the call of each of BytePS's roles."""
    run, calls = calls_of(command, **variables)
    return run, {call["DMLC_ROLE"]: call for call in calls}


def launch(script, shell="bash", arguments=(), **variables):
    """Port a script beside train.py, and start it."""
    assert migrated({"run.sh": script + "\n", "train.py": TRAIN}).exit_code == 0
    return start([shell, "run.sh", *arguments], **variables)
