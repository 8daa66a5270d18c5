"""Repeat the operators' cases at other opsets, and record which lowerings they reach."""

from pathlib import Path

import pytest

from modelfix.core.options import DEFAULT_OPSET, OPSETS
from modelfix.formats.tensorflow.operators import tracing
from modelfix.formats.tensorflow.operators.values import is_constant
from tests.formats.tensorflow.operators import harness

HERE = Path(__file__).parent
REACHED = set()
LEFT_OUT = []


def pytest_generate_tests(metafunc):
    if hasattr(metafunc.module, "check"):
        ends = [pytest.param(opset, marks=pytest.mark.slow) for opset in (OPSETS[0], OPSETS[-1])]
        metafunc.parametrize("least_opset", [DEFAULT_OPSET, *ends], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the cases in one process, and move the tests that ask what was reached behind them."""
    for item in (each for each in items if each.path.parent == HERE):
        item.add_marker(pytest.mark.xdist_group("tensorflow-operators"))
    asking = [item for item in items if "reached" in item.fixturenames]
    for item in asking:
        last = max(place for place, each in enumerate(items) if each.path.parent == HERE)
        items.remove(item)
        items.insert(last, item)


def pytest_deselected(items):
    LEFT_OUT.extend(i for i in items if i.path.parent == HERE and not i.get_closest_marker("slow"))


@pytest.fixture(autouse=True)
def least_opset(request, monkeypatch):
    monkeypatch.setattr(harness, "LEAST_OPSET", getattr(request, "param", DEFAULT_OPSET))


@pytest.fixture(autouse=True)
def _recording(monkeypatch):
    """An operator counts unless TensorFlow's own kernel may have computed it from constants."""
    lower = tracing.Tracer._lower

    def recorded(self, trace, node, inputs):
        outputs = lower(self, trace, node, inputs)
        is_folded = self._folder.can_fold(node, inputs) and all(map(is_constant, outputs))
        if not (inputs and is_folded):
            REACHED.add(node.op)
        return outputs

    monkeypatch.setattr(tracing.Tracer, "_lower", recorded)


@pytest.fixture
def reached(request):
    """The operators that the cases have lowered, on inputs that were no constants."""
    if LEFT_OUT or {*HERE.glob("test_*.py")} - {item.path for item in request.session.items}:
        pytest.skip("it needs every case in this folder to run")
    return REACHED
