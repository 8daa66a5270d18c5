"""What the pipeline does with an error that it did not foresee."""

import pytest

from modelfix.core.options import Options
from modelfix.formats.mxnet.format import MXNetFormat
from modelfix.pipeline import Run
from tests.support import SAMPLES


@pytest.mark.parametrize("debug", [False, True])
def test_an_internal_error_has_its_traceback_with_debug(debug, monkeypatch):
    def unforeseen(*_):
        raise KeyError("lost")

    monkeypatch.setattr(MXNetFormat, "prepare", unforeseen)
    error = Run(SAMPLES / "model.json", Options(debug=debug), print).check().findings[-1]
    assert (error.rule, error.message.partition("\n")[0]) == ("internal-error", "KeyError: 'lost'")
    assert ("in unforeseen" in error.message, "--debug" in error.message) == (debug, not debug)
