"""What can be said of the helper modules without running them."""

import ast
import builtins
import re
from symtable import symtable

import pytest
import vermin

from modelfix.migration.helpers import helper_source, mpi_names, offered
from modelfix.migration.targets import BYTEPS, TARGETS, TORCH
from tests.migration.results import PROGRAMS

each_front_end = pytest.mark.parametrize(
    "front", BYTEPS.front_ends + TORCH.front_ends, ids=lambda front: front.helper
)


def undefined_names(source):
    top = symtable(source, "helper", "exec")
    tables, read = [top], set()
    for table in tables:
        tables += table.get_children()
        read |= {each.get_name() for each in table.get_symbols() if each.is_global()}
    bound = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    return read - bound - set(dir(builtins))


@each_front_end
def test_each_name_comes_with_all_that_it_uses(front):
    assert {"init", "allreduce", "DistributedOptimizer"} < offered(front)
    for name in offered(front) | mpi_names():
        assert undefined_names(helper_source(front, [name])) == set(), name


@pytest.mark.parametrize(
    ("front", "python"),
    [(front, target.oldest_python) for target in TARGETS.values() for front in target.modules],
)
def test_a_helper_runs_on_old_pythons_and_stands_alone(front, python):
    source = helper_source(front, offered(front) | mpi_names())
    ast.parse(source, feature_version=python)
    assert max(filter(None, vermin.detect(source))) <= python  # By what it uses of the library.
    assert not re.search(r"^\s*(import|from) (modelfix|horovod)", source, re.M)
    assert max(map(len, source.splitlines())) <= 100


@each_front_end
def test_a_helper_holds_only_what_is_wanted(front):
    assert re.findall(r"^(?:def|class) (\w+)", helper_source(front, ["cuda_built"]), re.M) == [
        "cuda_built"
    ]


@pytest.mark.parametrize("front", BYTEPS.front_ends, ids=lambda front: front.name)
def test_a_program_calls_every_helper_that_computes(front):
    texts = [path.read_text("utf-8") for path in PROGRAMS.glob("*.py")]
    family = "keras" if "keras" in front.name else front.name
    own = "".join(text for text in texts if re.search(rf"import horovod\S*\.{family} ", text))
    source = helper_source(front, offered(front))
    computing = re.findall(
        r"^(?:def|class) (\w*(?:all|broadcast|Distr|Sync|Call|load)\w*)", source, re.M
    )
    uncalled = {name for name in computing if name[0] != "_" and f".{name}" not in own}
    # Horovod's Keras modules have no calls for objects.
    assert uncalled == ({"allgather_object", "broadcast_object"} if family == "keras" else set())
