"""Run the ported scripts in real shells."""

from pathlib import Path

import pytest

from tests.migration.shells import launch
from tests.migration.support import TRAIN, assert_left, assert_ported, findings, migrated


def test_one_host_is_one_line():
    assert_ported(
        "cd work && horovodrun -np 2 \\\n  python train.py > log  # two\n",
        "cd work && NVIDIA_VISIBLE_DEVICES=0,1 BYTEPS_NUMA_ON=0 DMLC_ROLE=worker DMLC_NUM_WORKER=1 "
        "DMLC_WORKER_ID=0 bpslaunch \\\n  python train.py > log  # two\n",
        "run.sh",
    )


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    "script",
    [
        "horovodrun -np 3 -H localhost:4 --gloo --fusion-threshold-mb=8 python train.py",
        'N=3; horovodrun --num-proc "$N" python train.py',
        "/opt/bin/mpirun -np $((1 + 2)) -bind-to none -mca pml ob1 -x PATH python train.py",
        'RUN="mpiexec -n 3"\n$RUN python train.py',
        "timeout 30 mpirun -np ${N:-3} python train.py | cat",
        'FLAGS="-np 3 \\\n --bind-to none"\nmpirun $FLAGS python train.py',
        'if false; then\n  B="--bind-to socket"\nfi\nmpirun ${B} -np 3 python train.py',
        "horovodrun -np 3 python train.py > ./log_$1GPU.txt",
        "#SBATCH --nodes=2\nhorovodrun -np 3 python train.py",
        "#SBATCH -N 1\nSLURM_NTASKS=3\nmpirun python train.py",
    ],
)
def test_one_host_starts_a_process_for_each_rank(script, shell):
    run, roles = launch(script, shell)
    assert (run.returncode, list(roles)) == (0, ["worker"]), run.stderr
    worker = roles["worker"]
    assert (worker["NVIDIA_VISIBLE_DEVICES"], worker["DMLC_NUM_WORKER"]) == ("0,1,2", "1")
    assert worker["arguments"] == ["train.py"]


def test_arguments_arrive_as_they_did():
    script = """horovodrun -np 2 python train.py --name "two words" '$(touch hit)' "$@" > log"""
    _, roles = launch(script, arguments=["a;b", ""])
    expected = ["train.py", "--name", "two words", "$(touch hit)", "a;b", ""]
    assert roles["worker"]["arguments"] == expected
    assert not Path("hit").exists()


def test_variables_reach_the_workers():
    _, roles = launch('A=1 mpirun -np 2 -x "B=x y" -mca btl_tcp_if_include eth1 python train.py')
    assert [roles["worker"][name] for name in ("A", "B", "DMLC_INTERFACE")] == ["1", "x y", "eth1"]


@pytest.mark.parametrize(
    ("host", "expected"), [("0", {"scheduler", "server", "worker"}), ("1", {"server", "worker"})]
)
def test_each_of_several_hosts_starts_its_share(host, expected):
    _, roles = launch("horovodrun -np 4 -H a:2,b:2 python train.py", DMLC_WORKER_ID=host)
    assert set(roles) == expected
    for call in roles.values():
        names = ("NUM_WORKER", "NUM_SERVER", "PS_ROOT_URI", "PS_ROOT_PORT", "WORKER_ID")
        assert [call[f"DMLC_{name}"] for name in names] == ["2", "2", "a", "29500", host]
        assert call["DMLC_USE_KUBERNETES"] == "1"  # Or the scheduler cannot bind to "a".
    assert roles["worker"]["NVIDIA_VISIBLE_DEVICES"] == "0,1"


@pytest.mark.parametrize(
    "launcher", ["mpirun -np 8", "mpirun", "srun -l --mpi=pmix", "horovodrun -np 8 -H $HOSTS"]
)
def test_slurm_starts_every_hosts_share(launcher):
    script = f"#!/bin/bash\n#SBATCH --nodes=2\n{launcher} python train.py 'a b'"
    job = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "node[7-8]", "SLURM_NTASKS": "8"}
    _, roles = launch(script, **job)
    assert set(roles) == {"scheduler", "server", "worker"}
    names = ("DMLC_PS_ROOT_URI", "DMLC_WORKER_ID", "NVIDIA_VISIBLE_DEVICES", "arguments")
    assert [roles["worker"][name] for name in names] == [
        "node7",
        "1",
        "0,1,2,3",
        ["train.py", "a b"],
    ]
    assert Path("run.sh").read_text().startswith("#!/bin/bash\n#SBATCH --nodes=2\n")


HOSTS = {"DMLC_NUM_WORKER": "2", "DMLC_PS_ROOT_URI": "a", "DMLC_WORKER_ID": "0"}


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("options", "variables", "complaint"),
    [
        ("-np $GPUS", {}, "GPUS"),
        ("", {}, "BYTEPS_LOCAL_SIZE"),
        ("-np 4 -H a:2,b:2", {}, "DMLC_WORKER_ID"),
        ("-np 4 --hostfile hosts", {}, "DMLC_NUM_WORKER"),
        ("-np 4 -H $HOSTS", {"DMLC_NUM_WORKER": "2"}, "DMLC_PS_ROOT_URI"),
        ("--hostfile hosts", HOSTS, "BYTEPS_LOCAL_SIZE"),
        ("-np $GPUS --hostfile hosts", HOSTS, "GPUS"),
        ("-np 5 --hostfile hosts", HOSTS, "do not fit"),
    ],
)
def test_what_the_script_does_not_say_fails_loudly(options, variables, complaint, shell):
    run, roles = launch(f"mpirun {options} python train.py", shell, **variables)
    assert (run.returncode != 0, roles) == (True, {})
    assert complaint in run.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("horovodrun -np 6 -H a:4,b:2 python train.py", "unequal"),
        ("horovodrun -np 2 --min-np 1 python train.py", "elastic"),
        ("mpirun -np 2 --no-such-option python train.py", "--no-such-option"),
        ("mpirun $MPI_FLAGS python train.py", "$MPI_FLAGS"),
        ('false && OPTS="-np 3"; mpirun $OPTS python train.py', "$OPTS"),
        ("mpirun -np 1 python train.py : -np 1 python other.py", "different commands"),
        ("ssh head 'horovodrun -np 2 python train.py'", "not run directly"),
        ("horovodrun -np 2 python train.py > log --fast", "in one piece"),
        ("srun python train.py", "srun"),
        ("srun -n 1 python train.py\n#SBATCH -N 2", "srun"),
        ("aprun -n 4 python train.py", "aprun"),
        ("time ibrun python train.py", "ibrun"),
        ("flux run -n4 python train.py", "flux"),
        ('P=train.py; /opt/bin/jsrun -n 4 python "$P"', "jsrun"),
        ('sbatch --wrap "srun python train.py"', "not run directly"),
        ("python -m horovod.runner.launch -np 2 python train.py", "not run directly"),
        ("mpirun -np 2 sh -c 'python train.py $PMIX_RANK'", "PMIX_RANK"),
        ("mpirun -np 2 sh -c 'python train.py $SLURM_NTASKS'", "SLURM_NTASKS"),
        ("mpirun -np 2 singularity run i.sif train.py", "in the image"),
        ("mpirun -np 2 singularity exec --odd i.sif python train.py", "--odd"),
        ("mpirun -np 2 singularity exec $FLAGS i.sif python train.py", "in the image"),
        ("mpirun -np 2 sh -c 'shifter python train.py'", "in the image"),
        ("mpirun -np 2 -H a,b docker run image python train.py", "own variables"),
        ("srun python train.py\n#SBATCH -N 2 --ntasks-per-gpu=1", "--ntasks-per-gpu"),
    ],
)
def test_a_line_that_cannot_be_ported_leaves_the_whole_script(line, cause):
    script = f"horovodrun -np 2 python train.py\n{line}\n"
    assert cause in assert_left(script, 2, "launch-not-ported", "run.sh", {"train.py": TRAIN})


def test_a_script_waits_for_the_program_that_it_starts():
    script = "horovodrun -np 2 python train.py\n"
    assert_left(script, 1, "shared-program", "run.sh", {"train.py": TRAIN + "hvd.join()\n"})


def test_other_uses_of_mpirun_are_not_touched():
    script = "# horovodrun x\necho horovodrun\nmpirun -np 2 ./solve\nmpirun -np 2 python plain.py\n"
    script += 'mpirun -np $N solve --in $FILE\nCMD=" \\\n mpirun -np 2 solve $FILE"\n'
    assert_ported(script, script, "run.sh", beside={"train.py": TRAIN, "plain.py": ""})


def test_a_program_that_cannot_be_seen_is_ported_with_a_warning():
    result = migrated({"run.sh": "mpirun -np 2 python /opt/elsewhere.py\n"})
    assert (findings(result), result.exit_code) == ([("run.sh", 1, "run-differently")], 0)
    assert "bpslaunch python /opt/elsewhere.py" in Path("run.sh").read_text()


def test_the_local_rank_is_read_from_bpslaunch():
    script = "# OMPI_COMM_WORLD_LOCAL_RANK\nexec python train.py --gpu ${}_LOCAL_RANK\n"
    before, after = script.format("OMPI_COMM_WORLD"), script.format("BYTEPS")
    assert_ported(before, after, "bind.sh", beside={"train.py": TRAIN})


def test_several_hosts_get_a_warning_that_says_how_to_start_them():
    result = migrated({"run.sh": "horovodrun -np 2 -H a:1,b:1 python train.py\n"})
    assert findings(result) == [("run.sh", 1, "run-differently")]


JOB = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "node[7-8]", "SLURM_NTASKS": "8"}


@pytest.mark.parametrize(
    ("header", "line", "options"),
    [
        (
            "--ntasks-per-node=4 --gpus-per-task=1 -c 8",
            "srun",
            "--cpus-per-task=32 --gpus-per-task=4",
        ),
        (
            "-n 8 --gpus-per-task a100:1  # -c 9",
            "srun -c 3",
            "--gpus-per-task=a100:4 --cpus-per-task=12",
        ),
        ("--ntasks-per-node 1 --gpus-per-task=4", "mpirun -np 8", "--gpus-per-task=4"),
    ],
)
def test_each_hosts_task_gets_what_its_ranks_had(header, line, options):
    _, roles = launch(f"#SBATCH --nodes=2\n#SBATCH {header}\n{line} python train.py", **JOB)
    one_on_each = "--overlap --ntasks=2 --ntasks-per-node=1"
    assert roles["worker"]["SRUN"] == f"{one_on_each} {options}"
    assert roles["server"]["SRUN"] == f"{one_on_each} --gpus-per-task=0 --gres=none"
    assert roles["worker"]["NVIDIA_VISIBLE_DEVICES"] == "0,1,2,3"


def test_a_rank_still_reads_its_own_share_of_the_cpus():
    _, roles = launch("#SBATCH -N 2 -n 8 --cpus-per-task=8\nsrun python train.py", **JOB)
    assert roles["worker"]["SLURM_CPUS_PER_TASK"] == "8"


@pytest.mark.parametrize("entry", ["singularity exec --nv -B /a:/b i.sif", "shifter --image=a/b"])
def test_every_role_runs_inside_the_image(entry):
    _, roles = launch(f"#SBATCH --nodes=2\nsrun {entry} python train.py 'a b'", **JOB)
    assert {role: call["LAUNCHED_IN"] for role, call in roles.items()} == dict.fromkeys(
        ["scheduler", "server", "worker"], "image"
    )
    assert roles["worker"]["arguments"] == ["train.py", "a b"]


def test_a_container_without_our_variables_gets_them_on_one_host():
    _, roles = launch("mpirun -np 2 docker run --rm --gpus all image python train.py")
    worker = roles["worker"]
    assert (worker["LAUNCHED_IN"], worker["NVIDIA_VISIBLE_DEVICES"]) == ("image", "0,1")


def test_srun_is_followed_through_a_wrapper_script():
    job = "#SBATCH --nodes=2\nsrun ./wrap.sh\nsrun mkdir -p $OUT\n"
    result = migrated({"job.sh": job, "wrap.sh": "python train.py\n", "train.py": TRAIN})
    assert result.exit_code == 0
    assert "bpslaunch ./wrap.sh\n)\nsrun mkdir -p $OUT\n" in Path("job.sh").read_text()


def test_a_wrapper_that_enters_a_container_is_reported():
    beside = {"wrap.sh": "singularity exec i.sif python train.py\n", "train.py": TRAIN}
    message = assert_left("mpirun -np 2 sh wrap.sh\n", 1, "launch-not-ported", "job.sh", beside)
    assert "wrap.sh" in message


@pytest.mark.parametrize(("program", "count"), [("train.py", 1), ("plain.py", 0)])
def test_a_wrapper_that_reads_slurms_rank_is_reported_if_it_serves_horovod(program, count):
    files = {"train.py": TRAIN, "plain.py": "", "bind.sh": 'taskset -c $SLURM_LOCALID "$@"\n'}
    result = migrated(files | {"job.sh": f"#SBATCH -N 2\nsrun bash bind.sh python {program}\n"})
    assert findings(result) == [("bind.sh", 1, "launch-not-ported")] * count
