import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import modelfix
from modelfix.core.scratch import Scratch, remove_abandoned
from tests.support import SAMPLES

OWNER = """
from modelfix.core.scratch import Scratch
scratch = Scratch()
(scratch.path / "file").touch()
print(scratch.path, flush=True)
input()
"""


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


def test_a_folder_is_removed_only_once_its_run_is_dead():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], text=True, **pipes) as owner:
        theirs = Path(owner.stdout.readline().strip())
        with closing(Scratch()) as ours:
            modelfix.check(SAMPLES / "twins")
            assert (theirs / "file").exists() and ours.path.exists()
        owner.kill()
    assert theirs.exists()
    modelfix.inspect(SAMPLES / "twins")
    assert not [*Path().iterdir()]


def test_what_modelfix_did_not_make_stays():
    for name in ("modelfix-main", "modelfix-k3j_x9qa", "modelfix-0123456789abcdef-notes", "target"):
        Path(name).mkdir()
        Path(name, "file").touch()
    Path("modelfix-0123456789abcdef").symlink_to("target")
    Path("modelfix-fedcba9876543210").touch()
    before = sorted(Path().rglob("*"))
    remove_abandoned()
    assert sorted(Path().rglob("*")) == before


def test_another_users_folder_stays(monkeypatch):
    (folder := Path("modelfix-0123456789abcdef")).mkdir()
    with monkeypatch.context() as other_user:
        other_user.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
        remove_abandoned()
    assert folder.exists()
    remove_abandoned()
    assert not folder.exists()
