"""The PyTorch sample, as docs/pytorch.md runs and mends it."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

from tests.onnx_support import gate
from tests.reports.support import run
from tests.support import SAMPLES

pytest.importorskip("torch")
pytestmark = [pytest.mark.usefixtures("in_one_process"), pytest.mark.filterwarnings("ignore")]
PAGE = (SAMPLES.parent / "docs" / "pytorch.md").read_text(encoding="utf-8")


@pytest.fixture
def export(monkeypatch):
    """Copy the sample here. The result runs its export script, and returns the module."""
    shutil.copytree(SAMPLES / "pytorch_project", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(Path.cwd())
    yield lambda: runpy.run_path("export.py")["load"]()
    del sys.modules["model"]


def test_the_pages_command_fails_with_the_trigger(export):
    export()
    command = "modelfix validate model.onnx --against model.py:load --strict"
    result, trigger = run(*command.split()[1:]), "It differs only above 10 in image"
    assert command in PAGE and trigger in PAGE
    assert result.exit_code == 1 and trigger in result.stdout


def test_the_pages_remedy_is_verified(export):
    branch = "if image.max() > 10:\n            image = image / 255"
    remedy = "image = torch.where(image.max() > 10, image / 255, image)"
    Path("model.py").write_text(Path("model.py").read_text().replace(branch, remedy))
    assert remedy in PAGE
    assert gate("model.onnx", against=export(), strict=True).verdict == "verified"
