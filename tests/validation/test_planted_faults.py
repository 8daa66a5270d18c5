"""Plant a fault in each decision and repair, and see that validation does not accept the result.

Each case first runs without its fault. Run them with `pytest -m slow`.
"""

import pkgutil
import pydoc
from dataclasses import replace
from functools import partial
from importlib import import_module

import pytest

from modelfix.formats import FORMATS
from modelfix.transforms.steps import Step
from tests.support import repair
from tests.validation import planted
from tests.validation.planted import CASES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_one_process")]
for module in pkgutil.iter_modules(planted.__path__, f"{planted.__name__}."):
    import_module(module.name)

# The repairs that cannot change an export, by module.
NO_EXPORT = {
    "modelfix.formats.keras.transforms.invalid_names": "it only reports",
    "modelfix.formats.keras.transforms.old_file": "it only reports",
    "modelfix.formats.keras.transforms.not_expressible": "it concerns the repaired file alone",
    "modelfix.formats.keras.transforms.optimizer_state": "it concerns training alone",
    "modelfix.formats.tensorflow.transforms.doubling_broadcast": "it only warns",
    "modelfix.formats.tensorflow.transforms.byteps_names": "test_two_workers.py runs its graphs",
}


def test_every_repair_has_a_case():
    modules = {step.apply.__module__ for each in FORMATS for step in each.steps()}
    covered = {target.rpartition(".")[0] for target, _, _ in CASES.values()}
    assert modules - covered == set(NO_EXPORT)


@pytest.mark.parametrize("name", CASES)
def test_validation_does_not_accept(name, monkeypatch):
    target, fault, build = CASES[name]
    path, options = build()
    expected = options.pop("sound", "verified")
    assert repair(path, validate=True, out_dir="sound", **options).verdict == expected

    real = pydoc.locate(target)
    if isinstance(real, Step):
        faulty = replace(real, apply=partial(fault, real.apply))
    else:
        faulty = (
            (lambda *given, **named: fault(real, *given, **named)) if callable(fault) else fault
        )
    monkeypatch.setattr(target, faulty)
    report = repair(path, validate=True, out_dir="faulty", **options)
    # The export was made and run: it is the reference that objects.
    assert report.validation, report.findings
    assert report.verdict != "verified"
    assert {"mismatch", "not-compared"} & {finding.rule for finding in report.findings}
