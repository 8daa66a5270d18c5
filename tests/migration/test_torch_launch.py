"""Launch lines under `--to torch`. The ported scripts run in real shells."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.migration.shells import calls_of
from tests.migration.support import TRAIN, assert_left, findings, migrated, read

JOB = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "node[7-8]", "SLURM_NTASKS": "8"}
JOB["SLURM_JOB_ID"] = "41"
IN_THE_JOB = [
    *("--nnodes=2", "--nproc-per-node=4", "--rdzv-backend=c10d", "--rdzv-id=41"),
    *("--rdzv-endpoint=node7:29500", "train.py"),
]


def port(script, **others):
    result = migrated({"run.sh": script + "\n", "train.py": TRAIN, **others}, "torch")
    assert result.exit_code == 0, result
    return result


def launch(script, shell="bash", **variables):
    port(script)
    return calls_of([shell, "run.sh"], **variables)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("horovodrun -np 2 --gloo python train.py -v > log", "{} train.py -v > log"),
        ("mpirun -np 2 -x A=1 python -u \\\n  train.py", "A=1 {} train.py"),
        ("nohup mpirun -np 2 -x A=1 python -m train &", "nohup env A=1 {} -m train &"),
        ("horovodrun -np 2 ./train.py", "{} --no-python ./train.py"),
        ("horovodrun -np 2 python -O train.py", "{} --no-python python -O train.py"),
        ("horovodrun -np 2 python train.py --log x", "{} -- train.py --log x"),
        ('horovodrun -np 2 python train.py "$@"', '{} -- train.py "$@"'),
        (
            'RUN="mpirun -np 2"; $RUN python train.py',
            'RUN="{} --no-python --"; $RUN python train.py',
        ),
        (
            "mpirun -np 2 singularity exec i.sif python train.py",
            "singularity exec i.sif {} train.py",
        ),
    ],
)
def test_one_host_is_one_line(before, after):
    port(before)
    assert read("run.sh") == after.format("torchrun --standalone --nproc-per-node=2") + "\n"


def test_the_lines_own_python_starts_torchrun():
    port("horovodrun -np 2 venv/bin/python train.py")
    assert read("run.sh").startswith("venv/bin/python -m torch.distributed.run --standalone ")


@pytest.mark.parametrize(("before", "count"), [("", 1), ("export OMP_NUM_THREADS=8\n", 0)])
def test_torchruns_single_thread_gets_a_warning(before, count):
    assert len(findings(port(f"{before}horovodrun -np 2 python train.py"))) == count


@pytest.mark.parametrize(
    ("hosts", "variables"),
    [("-H a:2,b:2", {}), ("--hostfile hosts", {"NNODES": "2", "MASTER_ADDR": "a"})],
)
def test_each_of_several_hosts_starts_its_share(hosts, variables):
    line = f"horovodrun -np 4 {hosts} --network-interface eth1 python train.py 'a b'"
    _, (call,) = launch(line, NODE_RANK="1", **variables)
    assert call["arguments"] == [
        *("--nnodes=2", "--nproc-per-node=2", "--node-rank=1", "--master-addr=a"),
        *("--master-port=29500", "train.py", "a b"),
    ]
    assert (call["GLOO_SOCKET_IFNAME"], call["NCCL_SOCKET_IFNAME"]) == ("eth1", "eth1")


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("options", "variables", "complaint"),
    [
        ("-np $GPUS", {}, "GPUS"),
        ("", {}, "NPROC_PER_NODE"),
        ("-np 4 -H a:2,b:2", {}, "0 on a, 1 on b"),
        ("-np 4 --hostfile hosts", {}, "NNODES"),
        ("-np 4 -H $HOSTS", {"NNODES": "2", "NODE_RANK": "0"}, "MASTER_ADDR"),
        ("-np 5 --hostfile hosts", {"NNODES": "2"}, "do not fit"),
    ],
)
def test_what_the_script_does_not_say_fails_loudly(options, variables, complaint, shell):
    run, calls = launch(f"mpirun {options} python train.py", shell, **variables)
    assert (run.returncode != 0, calls) == (True, [])
    assert complaint in run.stderr


@pytest.mark.parametrize(
    "launcher",
    ["mpirun", "srun --mpi=pmix", "horovodrun -np 8 -H ${HOSTS%,}", "mpirun -np 8 -hostfile list"],
)
def test_slurm_starts_one_torchrun_on_each_host(launcher):
    script = f"#SBATCH -N 2 --ntasks-per-node=4 --gpus-per-task=1\n{launcher} python train.py"
    _, (call,) = launch(script, **JOB)
    assert call["SRUN"] == "--ntasks=2 --ntasks-per-node=1 --kill-on-bad-exit=1 --gpus-per-task=4"
    assert call["arguments"] == IN_THE_JOB


def test_hosts_that_are_taken_for_slurms_get_a_warning():
    result = port("#SBATCH -N 1\nhorovodrun -np 1 -H $HOSTS python train.py")
    (message,) = (each.message for file in result.files for each in file.findings)
    assert message.startswith("$HOSTS is taken to list all the nodes")
    assert read("run.sh").endswith("\ntorchrun --standalone --nproc-per-node=1 train.py\n")


@pytest.mark.parametrize("hosts", ["$(hostname):4", "$NODE:${GPUS}", "a:2,b:2"])
def test_hosts_that_the_line_picks_itself_are_not_taken_for_slurms(hosts):
    port(f"#SBATCH -N 8\nhorovodrun -np 4 -H {hosts} python train.py")
    assert "srun" not in read("run.sh")


def test_a_ranks_script_reads_torchruns_variables():
    wrapper = "CUDA_VISIBLE_DEVICES=${0}LOCAL_RANK python train.py > log.${0}RANK\n"
    result = port("mpirun -np 1 sh rank.sh", **{"rank.sh": wrapper.format("OMPI_COMM_WORLD_")})
    assert (read("rank.sh"), findings(result)) == (wrapper.format(""), [])


def test_a_ranks_script_may_not_overwrite_them():
    wrapper = "RANK=$OMPI_COMM_WORLD_LOCAL_RANK\npython train.py\n"
    message = assert_left(wrapper, 1, "launch-not-ported", "rank.sh", {"train.py": TRAIN}, "torch")
    assert "overwrites" in message


def test_an_elastic_launch_is_reported_with_its_counterpart():
    line = "horovodrun -np 2 --min-np 1 --host-discovery-script d.sh python train.py\n"
    message = assert_left(line, 1, "launch-not-ported", "run.sh", {"train.py": TRAIN}, "torch")
    assert "torchrun --nnodes=MIN:MAX" in message


@pytest.mark.parametrize(
    ("name", "template", "before", "after"),
    [
        ("Makefile", "N = 2\nall:\n\t{}\n", "-np $(N) python train.py", "$(N) train.py"),
        ("tox.ini", "[testenv]\ncommands = {}\n", "-np 2 python train.py", "2 train.py"),
        ("ci.yml", "steps:\n- run: {}  # two\n", "-np 2 python train.py", "2 train.py"),
        ("Dockerfile", "FROM ours\nCMD {}\n", "-np 2 python train.py", "2 train.py"),
    ],
)
def test_lines_in_other_files_follow(name, template, before, after):
    port("", **{name: template.format(f"horovodrun {before}")})
    assert read(name) == template.format(f"torchrun --standalone --nproc-per-node={after}")


def test_a_command_in_exec_form_needs_no_shell():
    port("", Dockerfile='CMD ["horovodrun", "-np", "2", "python", "train.py"]\n')
    assert (
        read("Dockerfile") == 'CMD ["torchrun", "--standalone", "--nproc-per-node=2", "train.py"]\n'
    )


REPORTING = """
    import json, os, sys
    import horovod.torch as hvd
    hvd.init()
    place = [hvd.size(), hvd.local_rank(), hvd.cross_rank(), os.environ["OMPI_COMM_WORLD_RANK"]]
    places = hvd.allgather_object(place)
    if hvd.rank() == 0:
        print(json.dumps([places, sys.argv[1:]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hosts", "launches", "places"),
    [
        ("localhost:2", 1, [[2, 0, 0, "0"], [2, 1, 0, "1"]]),
        ("127.0.0.1:1,other:1", 2, [[2, 0, 0, "0"], [2, 0, 1, "1"]]),
    ],
)
def test_the_real_torchrun_takes_the_lines(hosts, launches, places):
    line = f"horovodrun -np 2 -H {hosts} --network-interface lo python train.py --r 'a b'"
    port(line, **{"train.py": REPORTING})
    with socket.create_server(("127.0.0.1", 0)) as free:
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    runs = [
        subprocess.Popen(
            ["timeout", "300", "sh", "run.sh"],
            env=os.environ | variables | {"NODE_RANK": str(host)},
            stdout=subprocess.PIPE,
        )
        for host in range(launches)
    ]
    first, *_ = [each.communicate()[0] for each in runs]
    assert [each.returncode for each in runs] == [0] * launches
    assert json.loads(first.splitlines()[-1]) == [places, ["--r", "a b"]]
