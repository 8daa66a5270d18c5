"""Kubernetes MPIJobs."""

import json
from pathlib import Path

import pytest
import yaml

from tests.migration.shells import start
from tests.migration.support import TRAIN, assert_left, findings, migrated, read, write

PROGRAM = {"train.py": TRAIN}
JOB = """\
apiVersion: kubeflow.org/v2beta1
kind: MPIJob  # nightly
metadata: {name: fit}
spec:
  slotsPerWorker: 2
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: main
            image: ours
            COMMAND
    Worker:
      replicas: 3  # the whole rack
      template:
        spec:
          containers:
          - name: main
            image: ours
            resources: {limits: {nvidia.com/gpu: 2}}
            volumeMounts: [{name: memory, mountPath: /dev/shm}]
"""
FLOW = 'command: [mpirun, -np, "6", -x, A=1, python, train.py, a b]  # kept'
COMMANDS = [
    FLOW,
    "command:\n- mpirun\nargs:\n- -np  # kept\n- '6'\n- -bind-to\n- core\n- -x\n- A=1\n"
    "- python\n- train.py\n- a b",
    "command: [bash, -c]\nargs:\n- |  # kept\n  cd .\n  mpirun --map-by slot \\\n    -x A=1 \\\n"
    "    python train.py 'a b'",
    "command: [sh, -c, \"cd . && mpirun -N 2 -x A=1 python train.py 'a b'\"]  # kept",
]
# It starts the last of its ranks, with only the variables that -x names.
MPIRUN = """#!/bin/bash
while [[ $1 = -* ]]; do
    case $1 in
    -np) passed+=(OMPI_COMM_WORLD_RANK=$(($2 - 1)));;
    -x) [[ $2 = *=* ]] && passed+=("$2") || passed+=("$2=${!2}");;
    *) options+="$1 $2 ";;
    esac
    shift 2
done
exec env -i "${passed[@]}" OPTIONS="$options" "$@"
"""


def job(command=FLOW):
    return JOB.replace("COMMAND", command.replace("\n", "\n" + " " * 12))


def container(role):
    specs = next(v for k, v in yaml.safe_load(read("job.yaml"))["spec"].items() if "Specs" in k)
    return specs[role]["template"]["spec"]["containers"][0]


def run_launcher():
    tools = {"mpirun": MPIRUN, "hostname": "#!/bin/sh\necho 127.0.0.9 ::1\n"}
    for name, text in tools.items():
        write({f"bin/{name}": text})
        Path("bin", name).chmod(0o755)
    launcher = container("Launcher")
    run, roles = start([*launcher["command"], *launcher.get("args", [])])
    assert run.returncode == 0, run.stderr
    return roles


@pytest.mark.parametrize("command", COMMANDS)
def test_mpirun_starts_one_bpslaunch_in_each_worker(command):
    result = migrated(PROGRAM | {"job.yaml": job(command)})
    assert (result.exit_code, findings(result)) == (0, [])
    head, tail = JOB.split("COMMAND")
    text = read("job.yaml")
    assert text.startswith(head) and text.endswith(tail) and "# kept" in text
    roles = run_launcher()
    shared = ("DMLC_NUM_WORKER", "DMLC_NUM_SERVER", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT")
    for role in ("scheduler", "server", "worker"):
        assert [roles[role][name] for name in shared] == ["3", "3", "127.0.0.9", "29500"]
    worker = roles["worker"]
    assert (worker["DMLC_WORKER_ID"], worker["NVIDIA_VISIBLE_DEVICES"]) == ("2", "0,1")
    assert (worker["arguments"], worker["A"]) == (["train.py", "a b"], "1")
    assert worker["OPTIONS"] == "--map-by ppr:1:node --bind-to none "


@pytest.mark.parametrize("path", ["/etc/mpi/hostfile", '"$(OMPI_MCA_orte_default_hostfile)"'])
def test_horovodrun_with_the_operators_host_file_becomes_mpirun(path):
    command = f'command: [horovodrun, -np, "6", --hostfile, {path}, python, train.py]'
    assert migrated(PROGRAM | {"job.yaml": job(command)}).exit_code == 0
    assert container("Launcher")["command"][4:8] == ["mpirun", "--allow-run-as-root", "-np", "3"]
    assert "hostfile" not in read("job.yaml")


def test_one_worker_needs_no_scheduler():
    text = job(FLOW.replace('"6"', '"2"')).replace("replicas: 3", "replicas: 1")
    assert migrated(PROGRAM | {"job.yaml": text}).exit_code == 0
    (worker,) = run_launcher().values()
    assert (worker["DMLC_NUM_WORKER"], worker["NVIDIA_VISIBLE_DEVICES"]) == ("1", "0,1")


def test_another_mpi_gets_its_own_options():
    text = job(FLOW.replace("-x, A=1, ", "")).replace(
        "  slots", "  mpiImplementation: MPICH\n  slots"
    )
    migrated(PROGRAM | {"job.yaml": text})
    command = json.dumps(container("Launcher")["command"])
    assert '"-np", "3", "-ppn", "1", "env"' in command and "=$PMI_RANK" in command


def test_a_worker_without_gpus_or_shared_memory_gets_warnings():
    text = job().partition("            resources")[0]
    result = migrated(PROGRAM | {"job.yaml": text})
    assert findings(result) == [("job.yaml", 20, "cannot-run-there")] * 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"6"', '"4"', "4 ranks do not fill 3 Workers of 2 slots"),
        ('"6"', '"$(RANKS)"', "filled in later"),
        ("replicas: 3", "replicas: $N", "filled in later"),
        ("-x, A=1", "-H, other", "its own hosts"),
        ('mpirun, -np, "6", -x, A=1, ', "", "no mpirun line"),
        ("    Worker:", "    Spare:", "no Launcher and Worker"),
        ("ours\n            command", "small\n            command", "different images"),
        ("slotsPerWorker: 2", "runLauncherAsWorker: true", "in its Launcher too"),
    ],
)
def test_a_job_that_cannot_be_ported_is_reported_with_the_cause(old, new, cause):
    text = job().replace(old, new)
    line = 14 if "run," in text else 2
    assert cause in assert_left(text, line, "launch-not-ported", "job.yaml", PROGRAM)
