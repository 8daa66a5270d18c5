"""Port the programs to torch.distributed, and run them on real gloo workers."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from modelfix.migration.api import migrate
from modelfix.migration.helpers import offered
from modelfix.migration.targets.torch import TORCH
from tests.migration.results import assert_close
from tests.migration.torch_results import NAMES, PROGRAMS, SIZES, answer, copy_program, saved

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 12) and not find_spec("torch"),
    reason="the dev extra brings torch only on Python 3.11",
)

RUNNER = Path(__file__).with_name("gloo_workers.py")
# Beside a program with join(), all calls take the other way through the helper module.
JOINING = "import horovod.torch as hvd\nhvd.join()\n"
RECORDED = [(name, size, False) for name in NAMES for size in SIZES]
RECORDED += [(name, 2, True) for name in ("collectives", "training")]
WORKED_OUT = [("beyond_horovod", size, False) for size in (1, *SIZES)]


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    """Run everything in one go, since the import of torch costs more than any program."""
    ported, scripts = {}, {}
    for name, size, beside_join in RECORDED + WORKED_OUT:
        folder = tmp_path_factory.mktemp(name)
        if (name, beside_join) not in ported:
            copy_program(name, folder)
            if beside_join:
                (folder / "other.py").write_text(JOINING)
            assert migrate(folder, to="torch", write=True, jobs=1).exit_code == 0
            ported[name, beside_join] = {each.name: each.read_bytes() for each in folder.iterdir()}
        for file, data in ported[name, beside_join].items():
            (folder / file).write_bytes(data)
        scripts[name, size, beside_join] = folder / f"{name}.py"
    runs = [f"{size}:{script}" for (_, size, _), script in scripts.items()]
    subprocess.run([sys.executable, RUNNER, *runs], check=True)

    def results(name, size, beside_join):
        script = scripts[name, size, beside_join]
        errors = script.with_name("errors.txt").read_text()
        assert not re.search("Traceback|Timeout", errors), errors
        return saved(script, size)

    return results


@pytest.mark.parametrize(("name", "size", "beside_join"), RECORDED)
def test_the_port_computes_what_horovod_did(name, size, beside_join, results_of):
    assert_close(results_of(name, size, beside_join), answer(name, size))


@pytest.mark.parametrize(("name", "size", "beside_join"), WORKED_OUT)
def test_the_port_computes_what_one_process_does(name, size, beside_join, results_of):
    for rank in results_of(name, size, beside_join):
        assert_close(rank["got"], rank["want"])


def test_a_program_calls_every_helper():
    texts = "".join(path.read_text("utf-8") for path in PROGRAMS.glob("*.py"))
    used = set(re.findall(r"hvd\.(?:compression\.|mpi_ops\.(?=is_))?(\w+)", texts))
    assert offered(TORCH.front_ends[0]) - used == {"run"}  # `run` only raises.
