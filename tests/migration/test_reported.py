"""What starts or selects Horovod and cannot be ported, and what the report says of it."""

import json

import pytest
from typer.testing import CliRunner

from modelfix.cli import app
from modelfix.migration.api import migrate
from tests.migration.support import TRAIN, assert_left, findings, migrated, read, write

PROGRAM = {"train.py": TRAIN}
TENSORFLOW = {"train.py": "import horovod.tensorflow as hvd\nhvd.init()\nhvd.allreduce(x)\n"}


@pytest.mark.parametrize(
    "code",
    [
        "subprocess.run(['mpirun', '-np', '4', 'python', 'train.py'])",
        "os.system(f'mpiexec -n {n} python {script}')",
        "command = ['srun']; command += [sys.executable, 'train.py']",
        "job.write('#!/bin/bash\\nsrun python train.py\\n')",
        "import sagemaker; Job(entry_point='train.py', distribution={'mpi': {'enabled': True}})",
        "import sagemaker; settings = dict(mpi=dict(enabled=True))",
        "import azureml.core; Run(script='train.py', distributed_job_config=MpiConfiguration())",
        "import azure.ai.ml; command(command='python train.py', distribution={'type': 'Mpi'})",
    ],
)
def test_python_that_starts_the_program_is_reported(code):
    assert_left(code + "\n", 1, "launch-not-ported", "submit.py", PROGRAM)


@pytest.mark.parametrize(
    "code",
    [
        "import subprocess; subprocess.run(['mpirun', '-np', '2', './solve'])",
        "import subprocess; subprocess.run('mpirun -np 2 python plain.py', shell=True)",
        "'Run mpirun -np 2 python train.py'; print('or horovodrun -np 2'); shutil.which('mpirun')",
        "import sagemaker; settings = {'mpi': {'enabled': False}}",
    ],
)
def test_python_that_starts_something_else_is_not(code):
    assert findings(migrated(PROGRAM | {"submit.py": code, "plain.py": ""})) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "trainer: {strategy: horovod}\n"),
        ("config.yaml", "strategy: {class_path: pl.strategies.HorovodStrategy}\n"),
        ("config.yaml", "backend: {type: horovod}\n"),
        ("config.yaml", "use_horovod: true\n"),
        ("config.json", '{"trainer": {"accelerator": "horovod"}}\n'),
        ("config.toml", 'strategy = "horovod"\n'),
        ("run.sh", "python cli.py fit --trainer.strategy horovod\n"),
        ("Makefile", "STRATEGY ?= horovod\n"),
        ("cli.py", "parser.add_argument('--strategy', default='horovod')\n"),
        ("cli.py", "settings = {'strategy': 'horovod' if many else 'auto'}\n"),
    ],
)
def test_horovod_stays_listed_while_a_setting_selects_it(name, text):
    lists = {
        "requirements.txt": "horovod\n",
        "environment.yml": "dependencies:\n- pip:\n  - horovod\n",
        "tox.ini": "[testenv]\ndeps =\n    gpu: horovod\n",
    }
    assert_left(text, 1, "hidden-horovod", name, lists)
    assert [each for each in lists if "horovod" not in read(each)] == []
    assert migrated({name: ""}).exit_code == 0
    assert {each: read(each) for each in lists} == {
        each: text.replace("horovod", "byteps==0.2.5.post15") for each, text in lists.items()
    }


def test_the_projects_own_switch_chooses_the_ported_code():
    code = "if args.backend == 'horovod':\n    import horovod.torch as hvd\n    hvd.init()\n"
    settings = "comm_backend: horovod\nuse_horovod: true\n# strategy: horovod\n"
    assert findings(migrated({"train.py": code, "config.yaml": settings})) == []


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Train:\n    horovodrun -np 2 python train.py\n", "VISIBLE_DEVICES=0,1 "),
        ("Train\nwith `mpirun -np 3 python train.py`.\n", "VISIBLE_DEVICES=0,1,2 "),
        (
            "```\n$ mpirun -np 2 \\\n  -H a,b python train.py\nmpirun -np 2 ./x\n```\n",
            "DMLC_ROLE=server",
        ),
        ("We used horovodrun once.\nsrun -n 4 python train.py\n", "by hand"),
        ("Install:\n    pip install horovod\n", "pip install byteps"),
    ],
)
def test_a_line_in_a_readme_gets_a_warning_with_its_replacement(text, advice):
    result = migrated(PROGRAM | {"README.md": text})
    assert (findings(result), result.exit_code) == ([("README.md", 2, "run-differently")], 0)
    assert advice in result.files[0].findings[0].message
    assert read("README.md") == text


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("Dockerfile", "FROM ubuntu:22.04\nRUN pip install tensorflow-cpu horovod\n", [1, 2]),
        ("Dockerfile", "FROM tensorflow/tensorflow:2.3.0 AS base\nFROM base\n", [1]),
        ("Dockerfile", "FROM python:3.9 AS docs\nFROM ours/trainer\n", []),
        ("Dockerfile", "FROM tensorflow/tensorflow:2.3.0-gpu\n", []),
        ("Dockerfile", "FROM nvidia/cuda:11.0-devel\nRUN conda install python=3.5\n", [2]),
        ("Dockerfile", "FROM nvidia/cuda:11.0-devel\nRUN conda install python=3.6\n", []),
        ("requirements.txt", "numpy\ntensorflow-cpu\n", [2]),
        ("ci.yml", "runs-on: ubuntu-latest\nrun: pip install horovod\n", [1]),
        ("bind.sh", "CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_LOCAL_RANK python train.py\n", [1]),
    ],
)
def test_a_place_where_the_port_cannot_run_gets_a_warning(name, text, lines):
    result = migrated(TENSORFLOW | {name: text})
    assert findings(result) == [(name, line, "cannot-run-there") for line in lines]
    assert result.exit_code == 0


def test_the_report_ends_with_what_is_left_in_order():
    write(
        {
            "README.md": "    horovodrun -np 2 python fine.py\n",
            "a.sh": "aprun -n 2 python started.py\n",
            "started.py": TRAIN,
            "fine.py": TRAIN,
            "mixed.py": f"import old\n{TRAIN}",
            "old.py": "import horovod.torch as hvd\nhvd.join()\n",
        }
    )
    lines = CliRunner().invoke(app, ["migrate", ".", "--write"]).stdout.splitlines()
    assert lines[-6:] == [
        "mixed.py, started.py cannot run yet: the port to BytePS is not complete.",
        "Left for you, in this order:",
        "  1. Replace what BytePS does not have: old.py:2",
        "  2. Start these with bpslaunch: a.sh:1",
        "  3. Run `modelfix migrate --write` again, to port the files that were left.",
        "  4. Change how the port is started or shipped: README.md:1",
    ]


def test_a_json_report_has_the_steps_and_is_not_itself_reported():
    write(PROGRAM | {"a.sh": "horovodrun --odd python train.py\n"})
    CliRunner().invoke(app, ["migrate", ".", "--write", "--report", "report.json"])
    report = json.loads(read("report.json"))
    assert (report["cannot_run"], len(report["steps"])) == (["train.py"], 2)
    assert findings(migrate(".")) == [("a.sh", 1, "launch-not-ported")]
