"""A Kubernetes MPIJob becomes a PyTorchJob."""

import pytest
import yaml

from tests.migration.shells import calls_of
from tests.migration.support import TRAIN, assert_left, findings, migrated, read

PROGRAM = {"train.py": TRAIN}
LINE = 'command: [mpirun, -np, "6", python, train.py]  # kept'
JOB = f"""\
apiVersion: kubeflow.org/v2beta1
kind: MPIJob  # nightly
metadata:
  name: fit
spec:
  slotsPerWorker: 2
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: small
            env:
            - {{name: OMP_NUM_THREADS, value: "4"}}
            {LINE}
    Worker:
      replicas: 3  # the whole rack
      template:
        spec:
          containers:
          - name: worker
            image: ours
            command: [/usr/sbin/sshd, -De]
            readinessProbe: {{tcpSocket: {{port: 22}}}}
            resources: {{limits: {{nvidia.com/gpu: 2}}}}
"""
PORTED = """\
apiVersion: kubeflow.org/v1
kind: PyTorchJob  # nightly
metadata:
  name: fit
spec:
  elasticPolicy:
    rdzvBackend: c10d
  pytorchReplicaSpecs:
    Worker:
      replicas: 3  # the whole rack
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: pytorch
            image: ours
            resources: {limits: {nvidia.com/gpu: 2}}
            command: [torchrun, "--nproc-per-node=2", train.py]  # kept
            env:
            - {name: OMP_NUM_THREADS, value: "4"}
"""


def port(text):
    result = migrated(PROGRAM | {"job.yaml": text}, "torch")
    assert result.exit_code == 0, result
    return [each.message for file in result.files for each in file.findings]


def test_the_workers_take_the_launchers_command_and_keep_their_layout():
    service = "---\nkind: Service  # another object\n"
    result = migrated(PROGRAM | {"job.yaml": JOB + service}, "torch")
    assert findings(result) == [("job.yaml", 1, "run-differently")]
    assert read("job.yaml") == PORTED + service


@pytest.mark.parametrize(
    "command",
    [
        "command:\n- horovodrun\nargs:\n- --hostfile\n- /etc/mpi/hostfile\n- python\n- train.py",
        'command: [horovodrun, --hostfile, "$(OMPI_MCA_orte_default_hostfile)", python, train.py]',
        "command: [sh, -c, 'horovodrun -np 6 --hostfile=/etc/mpi/hostfile python train.py']",
        "command: [bash, -c]\nargs:\n- |\n  cd .\n  horovodrun -np 6 \\\n"
        '    --hostfile "$OMPI_MCA_orte_default_hostfile" \\\n    python train.py',
    ],
)
def test_the_operators_host_file_is_left_to_the_new_operator(command):
    port(JOB.replace(LINE, command.replace("\n", "\n" + " " * 12)))
    replicas = yaml.safe_load(read("job.yaml"))["spec"]["pytorchReplicaSpecs"]
    (worker,) = replicas["Worker"]["template"]["spec"]["containers"]
    _, (call,) = calls_of([*worker["command"], *worker.get("args", [])])
    assert call["arguments"] == ["--nproc-per-node=2", "train.py"]


def test_a_job_in_braces_is_written_anew():
    messages = port(yaml.safe_dump(yaml.safe_load(JOB), default_flow_style=True))
    assert yaml.safe_load(read("job.yaml")) == yaml.safe_load(PORTED)
    assert any("written anew" in each for each in messages)


def test_other_commands_of_the_launcher_get_a_warning():
    script = "command: [sh, -c, 'fetch data && mpirun python train.py']"
    assert any("in every Worker" in each for each in port(JOB.replace(LINE, script)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"6"', '"4"', "4 ranks do not fill 3 Workers"),
        ('-np, "6"', "--hostfile, /ours/hosts", "its own hosts"),
        ("/usr/sbin/sshd, -De", "./prepare", "a command of its own"),
        ("train.py]", "train.py, /etc/mpi/hostfile]", "the MPI operator's files"),
        ("# kept", "\n          - {name: proxy, image: proxy}", "other containers"),
    ],
)
def test_a_job_that_cannot_be_ported_is_reported_with_the_cause(old, new, cause):
    text = JOB.replace(old, new)
    assert cause in assert_left(text, 17, "launch-not-ported", "job.yaml", PROGRAM, "torch")
