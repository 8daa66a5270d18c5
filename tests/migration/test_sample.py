import shutil
from pathlib import Path

import pytest

from modelfix.migration.api import migrate
from tests.migration.support import findings, migrated, tree

SAMPLE = Path(__file__).parents[2] / "samples" / "horovod_project"


@pytest.mark.parametrize(
    ("target", "helper", "warning"),
    [
        ("byteps", "byteps_torch_compat.py", "raises-when-chosen"),
        ("torch", "torch_distributed_compat.py", "cannot-run-there"),
    ],
)
def test_the_sample_project_is_ported_whole(target, helper, warning):
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    before = tree().keys() - {"README.md"}
    result = migrated({}, target)
    assert {rule for _, _, rule in findings(result)} == {"run-differently", warning}
    assert {file.path for file in result.files} == {*before, helper}
    assert [name for name in before if b"horovod" in tree()[name].lower()] == []
    assert migrate(".", to=target, check=True).exit_code == 0
