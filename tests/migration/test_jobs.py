"""Makefiles, YAML and tox.ini."""

import configparser
import shlex
import shutil

import pytest
import yaml

from modelfix.migration.api import migrate
from tests.migration.shells import start
from tests.migration.support import TRAIN, assert_left, assert_ported, migrated, read

BYTEPS = "byteps==0.2.5.post15"
TWO = (
    "NVIDIA_VISIBLE_DEVICES=0,1 BYTEPS_NUMA_ON=0 DMLC_ROLE=worker DMLC_NUM_WORKER=1 "
    "DMLC_WORKER_ID=0 bpslaunch"
)
PROGRAM = {"train.py": TRAIN}


def worker_of(command):
    run, roles = start(command, WORD="a b")
    assert run.returncode == 0, run.stderr
    return roles["worker"]["NVIDIA_VISIBLE_DEVICES"], roles["worker"]["arguments"]


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize(
    "rules",
    [
        'fit:\n\t@horovodrun -np $(N) $(PYTHON) $(SCRIPT) $@ "$$WORD"  # why\n',
        "fit:\n\t-cd . && mpirun -np ${N} \\\n\t  --tag-output \\\n\t  python train.py fit 'a b'\n",
        "RUN = horovodrun -np $(N)\nfit:\n\t$(RUN) $(PYTHON) train.py fit \"'a b'\"\n",
        "fit: ; mpiexec -n 3 python $(SCRIPT) fit a\\ b\n",
    ],
)
def test_make_runs_the_ported_recipe(rules):
    text = f"N ?= 2\nPYTHON := python\nSCRIPT = train.py\n{rules}"
    assert migrated(PROGRAM | {"Makefile": text}).exit_code == 0
    assert worker_of(["make", "fit", "N=3"]) == ("0,1,2", ["train.py", "fit", "a b"])


@pytest.mark.parametrize(
    ("name", "template"),
    [
        (
            "Makefile",
            "# horovodrun\nall: x  # c\n\t@{run} python train.py\n\tmpirun -np 2 ./solve\n",
        ),
        ("rules.mk", "PIP = pip\nsetup:\n\t$(PIP) install {entry}\n"),
        ("ci.yml", "steps:\n- name: horovodrun -np 2\n  run: {run} python train.py  # c\n"),
        (
            "ci.yml",
            "steps:\n- run: |  # c\n    pip install {entry}\n\n"
            "    {run} \\\n      python train.py\n",
        ),
        (
            "ci.yml",
            ".a: &a\n  - 'pip install {entry}'\nb:\n  before_script: *a\n  script: !x [y]\n",
        ),
        ("pod.yaml", "a: 1\n---\ncommand: [sh, -c]\nargs:\n- >-\n  {run}\n  python train.py\n"),
        ("ray.yaml", "runtime_env:\n  pip: [numpy, {quoted}]  # c\n"),
        ("tox.ini", "[DEFAULT]\ndeps = {entry}\n[testenv]\n"),
        ("setup.cfg", "[a]\nkeywords =\n  horovod\ninstall_requires =\n  {entry}\n"),
        ("tox.ini", "[testenv]\n# horovod\ndeps =\n    numpy\n    gpu: {entry}  # c\n"),
    ],
)
def test_layout_and_comments_stay(name, template):
    before = template.format(run="horovodrun -np 2", entry="horovod", quoted='"horovod"')
    after = template.format(run=TWO, entry=BYTEPS, quoted=f'"{BYTEPS}"')
    assert_ported(before, after, name, beside=PROGRAM)


@pytest.mark.parametrize(
    "service",
    [
        "command: horovodrun -np 2 python train.py 'a b'  # kept",
        'command: [horovodrun, -np, "2", python, train.py, a b]  # kept',
        'entrypoint: ["mpirun", "-np"]\n    command: ["2", "python", "train.py", "a b"]  # kept',
        "command:\n    - mpirun\n    - -np  # kept\n    - 2\n"
        "    - python\n    - train.py\n    - a b",
        'command: [sh, -c, "N=2; horovodrun -np $$N python train.py \\"$$WORD\\""]  # kept',
    ],
)
def test_a_containers_ported_command_runs_without_a_shell(service):
    text = f"services:\n  fit:\n    image: ours\n    {service}\n"
    assert migrated(PROGRAM | {"compose.yaml": text}).exit_code == 0
    ported = yaml.safe_load(read("compose.yaml").replace("$$", "$"))["services"]["fit"]
    command = ported["command"]
    words = shlex.split(command) if isinstance(command, str) else command
    assert worker_of([*ported.get("entrypoint", []), *words]) == ("0,1", ["train.py", "a b"])
    assert "# kept" in read("compose.yaml")


def test_a_workflows_expression_stays_one():
    migrated(PROGRAM | {"ci.yml": "run: horovodrun -np ${{ matrix.n }} python train.py\n"})
    script = yaml.safe_load(read("ci.yml"))["run"].replace("${{ matrix.n }}", "3")
    assert worker_of(["bash", "-c", script]) == ("0,1,2", ["train.py"])


def test_tox_may_run_the_ported_command():
    command = "commands = mpirun -np 2 python train.py"
    migrated(
        PROGRAM | {"tox.ini": f"[testenv]\nallowlist_externals = ls\n{command}\n[b]\n{command}\n"}
    )
    parser = configparser.RawConfigParser()
    parser.read("tox.ini")
    assert worker_of(shlex.split(parser["b"]["commands"])) == ("0,1", ["train.py"])
    assert parser["testenv"]["allowlist_externals"].split() == ["env", "ls"]
    assert parser["b"]["allowlist_externals"].split() == ["env", "{[testenv]allowlist_externals}"]


MPI_JOB = "kind: MPIJob\nspec:\n  Launcher:\n    containers:\n    - command: {}\n"


@pytest.mark.parametrize(
    ("name", "text", "line", "rule"),
    [
        (
            "job.yaml",
            MPI_JOB.format("[mpirun, -np, '4', python, train.py]"),
            5,
            "launch-not-ported",
        ),
        ("job.yaml", MPI_JOB.format("[/opt/start.sh]"), 1, "launch-not-ported"),
        (
            "azure.yml",
            "command: python train.py\ndistribution:\n  type: mpi\n",
            3,
            "launch-not-ported",
        ),
        (
            "c.yaml",
            "services:\n  a:\n    command: mpirun -np $N python train.py\n",
            3,
            "launch-not-ported",
        ),
        ("c.yaml", "services:\n  a:\n    image: horovod/horovod:0.28.1\n", 3, "hidden-horovod"),
        ("c.yaml", "a: 1\nlaunch: mpirun -np 4 python train.py\n", 2, "launch-not-ported"),
        ("c.yaml", "run: horovodrun -np 2 -H a,b python train.py\n", 1, "launch-not-ported"),
        ("c.yaml", "a: 1\n b: [horovodrun\n", 2, "unreadable-source"),
        ("c.yaml", "- " * 2000 + "horovod", None, "unreadable-source"),
        (
            "Makefile",
            "RUN ?= mpirun\nfit:\n\t$(RUN) -np 4 python train.py\n",
            1,
            "launch-not-ported",
        ),
        ("Makefile", "define go\n\thorovodrun -np 2 python $(1)\nendef\n", 2, "launch-not-ported"),
        ("Makefile", "ifeq (a\nb\n\tmpirun -np 2 python train.py\n", 1, "unreadable-source"),
        ("tox.ini", "deps = horovod\n", 1, "unreadable-source"),
        ("c.json", '{"strategy":\n "horovod"}\n', 2, "hidden-horovod"),
        ("Jenkinsfile", 'sh "horovodrun -np 2 python train.py"\n', 1, "launch-not-ported"),
        (
            "pyproject.toml",
            '[tasks]\nfit = "mpirun -np 2 python train.py"\n',
            2,
            "launch-not-ported",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_ported_is_reported_and_unchanged(name, text, line, rule):
    assert_left(text, line, rule, name, PROGRAM)
    assert migrate(".", check=True).exit_code == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("chart.yaml", "a: {{ .Values.x }\n : [ compiled with mpi\n"),
        (
            "loop.yaml",
            "labels: &a [*a, horovod]\napp: horovod\ndescription: mpirun -np 2 is gone\n",
        ),
        ("job.yaml", MPI_JOB.format("[mpirun, -np, '4', ./solve]")),
    ],
)
def test_other_files_are_not_touched(name, text):
    assert_ported(text, text, name, beside=PROGRAM)
