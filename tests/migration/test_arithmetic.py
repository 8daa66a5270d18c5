"""Migrate the programs, and run them on two processes with the real frameworks.

BytePS's Python is its own. Only its compiled core is stood in for, by stand_in/.
"""

import sys
from importlib.util import find_spec

import pytest

from modelfix.migration.api import migrate
from tests.migration.results import (
    FRAMEWORKS,
    NAMES,
    assert_right_results,
    copy_program,
    run_on_the_stand_in,
)

# These need the Keras or the data service of an old TensorFlow.
REAL_WORKERS_ONLY = {"keras_fit", "tf25_data_service"}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_helpers_compute_what_horovod_did(framework, tmp_path):
    if framework == "torch" and sys.version_info >= (3, 12) and not find_spec("torch"):
        pytest.skip("the dev extra brings torch only on Python 3.11")
    names = [name for name in NAMES if name.startswith(framework) and name not in REAL_WORKERS_ONLY]
    assert names
    scripts = [copy_program(name, tmp_path / name) for name in names]
    for script in scripts:
        assert migrate(script.parent, write=True, jobs=1).exit_code == 0
    run_on_the_stand_in(framework, scripts)
    for script in scripts:
        assert_right_results(script)
