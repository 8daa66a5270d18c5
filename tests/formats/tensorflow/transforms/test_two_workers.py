"""Graphs that real Horovod and real BytePS saved, on two workers."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_agree, repair, rules, run_onnx
from tests.tensorflow_support import META, restored, verified
from tests.two_workers import needs_two_workers, on_two_workers

pytestmark = [pytest.mark.slow, needs_two_workers, pytest.mark.usefixtures("in_one_process")]


def run_script(library, script, **variables):
    shutil.copy(Path(__file__).with_name("workers") / script, ".")
    return on_two_workers(library, script, **variables)


def test_each_horovod_operator_gives_what_rank_0_got():
    run = run_script("horovod", "horovod_save.py")
    assert run.returncode == 0, run.stdout
    answers = dict(np.load("answers.npz"))
    x, names = answers.pop("x"), [f"out/{name}" for name in answers]
    report = verified(world_size=2, inputs=["x=5,3"], outputs=names)
    assert_agree(run_onnx(report, x=x), [*answers.values()])
    with restored() as session:
        assert_agree(session.run([f"{name}:0" for name in names], {"x:0": x}), [*answers.values()])


@pytest.mark.parametrize(
    ("fault", "prefix"), [("built twice", ""), ("built twice", "net"), ("no slash", "")]
)
def test_a_byteps_graph_runs_where_the_original_aborts(fault, prefix):
    Path("fault.txt").write_text(fault)
    run = run_script("byteps-tf1", "byteps_save.py", BYTEPS_LOG_LEVEL="DEBUG")
    assert run.returncode == 0, run.stdout
    Path("debug.log").write_text(run.stdout)
    how = {"keep_collectives": True, "onnx": False}
    how |= {"declared": "debug.log"} if fault == "no slash" else {}

    for rank in range(2):
        repair(f"saved{rank}/{META}", out_dir=f"run{rank}", **how)
        shutil.copy(f"saved{rank}/{META}", f"run{rank}")
    run = run_script("byteps-tf1", "byteps_resume.py")
    assert run.returncode != 0
    assert "is not initialized" in run.stdout

    for rank in range(2):
        shutil.rmtree(f"run{rank}")
        report = repair(f"saved{rank}/{META}", out_dir=f"run{rank}", prefix=prefix, **how)
        assert rules(report).count("byteps-names") == rank
    run = run_script("byteps-tf1", "byteps_resume.py")
    assert run.returncode == 0, run.stdout
    assert [Path(f"run{rank}/weight.txt").read_text() for rank in range(2)] == ["3.0", "3.0"]
