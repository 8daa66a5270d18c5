"""What `--to torch` writes in Python files and lists of packages, and what it refuses."""

import re
from functools import partial
from pathlib import Path

import pytest

from modelfix import UsageError
from modelfix.migration.api import migrate
from tests.migration import support
from tests.migration.support import TRAIN, findings, read, tree, write

migrated, assert_ported, assert_left = (
    partial(each, to="torch")
    for each in (support.migrated, support.assert_ported, support.assert_left)
)
HVD = "import horovod.torch as hvd\n"
HELPER = "torch_distributed_compat.py"
LIGHTNING = "import pytorch_lightning as pl\n"


def test_calls_that_torch_has_need_no_helper():
    assert_ported(
        HVD + "hvd.barrier()\nprint(hvd.rank(), hvd.size(), hvd.is_initialized())\n",
        "import torch.distributed as dist\ndist.barrier()\n"
        "print(dist.get_rank(), dist.get_world_size(), dist.is_initialized())\n",
    )
    assert not Path(HELPER).exists()


def test_the_helper_holds_only_what_is_used():
    migrated({"train.py": TRAIN + "hvd.local_rank()\n"})
    public = re.findall(r"^(?:def|class) ([A-Za-z]\w+)", read(HELPER), re.M)
    assert sorted(public) == ["init", "local_rank", "shutdown"]


@pytest.mark.parametrize(
    ("rest", "call"),
    [
        ("import torch.distributed as td\n", "td.get_rank()"),
        ("dist = 3\n", "torch_dist.get_rank()"),
        ("from geometry import *\n", "torch_dist.get_rank()"),
    ],
)
def test_the_name_for_torch_distributed_takes_no_other(rest, call):
    migrated({"train.py": f"{HVD}{rest}hvd.rank()\n"})
    assert read("train.py").endswith(f"{rest}{call}\n")


@pytest.mark.parametrize("other", ["hvd.join()", "hvd.allreduce_async(x)"])
def test_a_barrier_does_not_hold_up_calls_that_are_paired_by_name(other):
    migrated({"train.py": HVD + "hvd.barrier()\n", "other.py": HVD + other})
    assert read("train.py").endswith("dist_compat.barrier()\n")


@pytest.mark.parametrize(("call", "count"), [("os.path.join(a)", 0), ("hvd.join()", 1)])
def test_only_horovods_join_reaches_the_helper(call, count):
    migrated({"ours.py": HVD, "train.py": f"from ours import hvd\nhvd.init()\n{call}\n"})
    assert read(HELPER).count("def join(") == count


def test_rank_variables_become_torchruns():
    reads = 'import os\na = os.getenv("{}", 0)\nb = int(os.environ["{}"])\n'
    migrated({"train.py": TRAIN + reads.format("OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_PROCID")})
    assert read("train.py").endswith(reads.format("LOCAL_RANK", "RANK"))


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("torch.distributed.init_process_group('nccl')", "run-differently"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = str(hvd.local_rank())", "cannot-run-there"),
    ],
)
def test_lines_that_meet_the_new_init_get_a_warning(line, rule):
    assert findings(migrated({"train.py": f"{TRAIN}{line}\n"})) == [("train.py", 3, rule)]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("requirements.txt", "numpy\nhorovod[pytorch]==0.28.1\n", "numpy\ntorch\n"),
        ("requirements.txt", "horovod\ntorch==2.5.1\n", "torch==2.5.1\n"),
        ("requirements.txt", "horovod\ntorchvision\n", "torch\ntorchvision\n"),
        ("setup.py", 'setup(requires=["torch>2", "horovod"])\n', 'setup(requires=["torch>2"])\n'),
        ("Dockerfile", "RUN pip install a horovod b\n", "RUN pip install a b\n"),
        ("Dockerfile", "RUN HOROVOD_GPU=CUDA pip install -U horovod\n", "RUN pip install torch\n"),
    ],
)
def test_horovod_leaves_the_packages_and_torch_keeps_its_version(name, before, after):
    assert_ported(before, after, name, beside={"train.py": TRAIN})


@pytest.mark.parametrize(
    ("image", "count"),
    [("pytorch/pytorch:1.7.1-cuda11", 1), ("python:3.7", 1), ("python:3.10", 0), ("torch:2.13", 0)],
)
def test_an_image_that_is_too_old_gets_a_warning(image, count):
    result = migrated({"train.py": TRAIN, "Dockerfile": f"FROM {image}\n"})
    assert findings(result) == [("Dockerfile", 1, "cannot-run-there")] * count


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("fit.py", 'pl.Trainer(strategy="{}")\n'),
        ("fit.py", 'parser.add_argument("--strategy", default="{}")\n'),
        ("config.yaml", "{{trainer: {{strategy: {}}}}}\n"),
        ("run.sh", "python model.py --trainer.strategy={}\n"),
    ],
)
def test_lightnings_strategy_becomes_ddp(name, template):
    files = {name: template.format("horovod"), "model.py": LIGHTNING}
    result = migrated(files | {"requirements.txt": "horovod\ntorch\n"})
    assert (findings(result), result.exit_code) == ([(name, 1, "other-strategy")], 0)
    assert (read(name), read("requirements.txt")) == (template.format("ddp"), "torch\n")
    (message,) = (each.message for file in result.files for each in file.findings)
    assert all(word in message for word in ("learning rate", "devices", "buffers", "unused"))


def test_a_strategy_that_the_program_itself_reads_is_reported():
    beside = {"fit.py": LIGHTNING + 'if config.strategy == "horovod":\n    lr /= 8\n'}
    assert_left("strategy: horovod\n", 1, "hidden-horovod", "config.yaml", beside)


def test_elastic_training_is_reported_with_its_counterpart():
    text = HVD + "state = hvd.elastic.TorchState(model)\n"
    assert "torchrun --nnodes=MIN:MAX" in assert_left(text, 2, "no-equivalent")


@pytest.mark.parametrize("front", ["tensorflow", "tensorflow.keras", "keras", "mxnet"])
def test_another_frameworks_project_is_left_whole(front):
    write({"fit.py": TRAIN.replace("torch", front), "requirements.txt": "horovod\n"})
    write({"run.sh": "horovodrun -np 2 python fit.py\n", "Dockerfile": "RUN pip install horovod\n"})
    before, result = tree(), migrated({})
    assert (tree(), result.exit_code) == (before, 1)
    (file,) = (each for each in result.files if each.path == "fit.py")
    assert "--to byteps" in file.findings[0].message


@pytest.mark.parametrize(("first", "second"), [("byteps", "torch"), ("torch", "byteps")])
def test_a_project_that_is_half_ported_to_the_other_target_is_refused(first, second):
    support.migrated({"a.py": TRAIN, "b/c.py": TRAIN}, first)
    write({"train.py": TRAIN})
    before, result = tree(), support.migrated({}, second)
    assert (tree(), result.exit_code) == (before, 1)
    assert [(path, rule) for path, _, rule in findings(result)] == [
        ("a.py", "other-target"),
        ("b/c.py", "other-target"),
    ]
    assert support.migrated({}, first).exit_code == 0
    assert migrate(".", to=second, check=True).exit_code == 0


def test_an_unknown_target_is_a_wrong_call():
    with pytest.raises(UsageError, match="byteps or torch, not ddp"):
        migrate(".", to="ddp")
