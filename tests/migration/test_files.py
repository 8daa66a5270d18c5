"""Which files are found, how they are read, and how they are written back."""

import codecs
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from modelfix.migration.api import migrate
from tests.migration.support import (
    PORTED,
    TRAIN,
    assert_left,
    findings,
    migrated,
    read,
    tree,
    write,
)

BEFORE = "{}import horovod.torch as hvd\ns = '{}'; hvd.init()\n\nhvd.barrier()"
AFTER = (
    "{}import byteps.torch as bps\nimport byteps_torch_compat as bps_compat\n"
    "s = '{}'; bps.init()\n\nbps_compat.barrier()"
)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("header", "word", "encoding"),
    [
        ("", "größe 表 😀", "utf-8"),
        ("", "größe", "utf-8-sig"),
        ("", "größe 😀", "utf-16"),
        ("# -*- coding: latin-1 -*-\n", "größe", "latin-1"),
        ("#!/usr/bin/python\n# coding=shift_jis\n", "表", "shift_jis"),
        ("\f\n", "\x85\u2028", "utf-8"),
    ],
)
def test_encodings_and_line_ends_are_kept(header, word, encoding, newline):
    def saved(template):
        return template.format(header, word).replace("\n", newline).encode(encoding)

    assert migrated({"train.py": saved(BEFORE)}).exit_code == 0
    assert tree()["train.py"] == saved(AFTER)


def test_mixed_line_ends_are_kept():
    migrated({"a.py": b"import horovod.torch as hvd\r\n\nhvd.init()\r\nx = 1\n"})
    assert tree()["a.py"] == b"import byteps.torch as bps\r\n\nbps.init()\r\nx = 1\n"


def test_python_2():
    code = (
        'print "rank", {0}.rank()\nprint >>log, `{0}.size()`, 0777, 10L, ur"x"\n'
        "try:\n\texec code\nexcept IOError, e:\n\tif {0}.rank() <> 0: raise ValueError, e\n"
    )
    assert migrated({"old.py": TRAIN + code.format("hvd")}).exit_code == 0
    assert read("old.py") == PORTED + code.format("bps")


def test_python_2_that_needs_the_helper_gets_a_warning():
    result = migrated({"old.py": f"{TRAIN}print hvd.allgather(x)\n"})
    assert findings(result) == [("old.py", None, "run-differently")]


@pytest.mark.parametrize(
    ("code", "line", "cause"),
    [
        ("def f(:\n", 3, "invalid syntax"),
        ("x = " + "(" * 5000 + ")" * 5000, 3, "too many nested"),
        ("x = " + "1 + " * 20000 + "1", None, "nest"),
        ("\0", None, "null bytes"),
    ],
    ids=["syntax", "brackets", "chain", "binary"],
)
def test_a_file_that_cannot_be_parsed_is_reported_and_the_rest_go_on(code, line, cause):
    assert cause in assert_left(TRAIN + code, line, "unreadable-source", beside={"b.py": TRAIN})
    assert read("b.py") == PORTED


def test_a_cut_utf_16_file_is_reported():
    data = codecs.BOM_UTF16_LE + TRAIN.encode("utf-16-le")[:-1]
    assert findings(migrated({"a.py": data})) == [("a.py", None, "unreadable-source")]


@pytest.mark.parametrize("mode", [0o755, 0o640, 0o600])
def test_modes_are_kept(mode):
    write({"train.py": TRAIN})
    Path("train.py").chmod(mode)
    migrate(".", write=True)
    assert (read("train.py"), Path("train.py").stat().st_mode & 0o777) == (PORTED, mode)


def test_odd_names_and_scripts_without_an_extension():
    names = ["TRAIN.PY", "a b/[1] (x)/训练.py", "-x.py", os.fsdecode(b"caf\xe9.py")]
    migrated(dict.fromkeys(names, TRAIN) | {"train": f"#!/usr/bin/env python3\n{TRAIN}"})
    assert [name for name in [*names, "train"] if not read(name).endswith(PORTED)] == []


def test_what_git_ignores_is_left_unless_it_is_named():
    ignored = ["build/a.py", "src/a_gen.py", "src/local.py", "env/lib/a.py"]
    kept = ["src/keep_gen.py", "local.py"]
    rules = {".gitignore": "build/\n*_gen.py\n[\n", "src/.gitignore": "!keep_gen.py\n/local.py\n"}
    write({".git/HEAD": "", "env/pyvenv.cfg": ""} | rules | dict.fromkeys(ignored + kept, TRAIN))
    assert sorted(file.path for file in migrate(".").files) == sorted(kept)
    assert [file.path for file in migrate("src").files] == ["src/keep_gen.py"]
    assert [file.path for file in migrate("build/a.py").files] == ["build/a.py"]


def test_links_stay_links_and_lead_nowhere_else():
    write({"project/real.py": TRAIN, "outside/other.py": TRAIN})
    Path("project/link.py").symlink_to("real.py")
    Path("project/out").symlink_to("../outside")
    Path("project/loop").symlink_to(".")
    os.mkfifo("project/pipe.py")
    assert [file.path for file in migrate("project", write=True).files] == ["project/real.py"]
    assert Path("project/link.py").is_symlink()
    assert read("outside/other.py") == TRAIN


def test_a_full_disk_changes_no_file():
    write({"a.py": TRAIN, "b.py": TRAIN + "#" * 100_000})
    before, limits = tree(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        result = migrate(".", write=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, result.written) == (2, False)
    assert findings(result) == [("b.py", None, "cannot-write-source")]
    assert tree() == before


def interrupted(event, action):
    """Migrate in a process that does `action` when it is about to write or rename a third time."""
    program = f"""
import os, sys
from pathlib import Path
from modelfix.migration.api import migrate
seen = []
def hook(event, arguments):
    if event == {event!r} and str(arguments[0]).endswith(".part"):
        seen.append(event)
        if len(seen) == 3:
            {action}
sys.addaudithook(hook)
sys.exit(migrate(".", write=True).exit_code)
"""
    return subprocess.run([sys.executable, "-c", program], capture_output=True).returncode


SCRIPT = f"#!/usr/bin/env python\n{TRAIN}hvd.barrier()\n"


def test_a_run_that_is_killed_leaves_whole_files_and_the_next_finishes():
    files = dict.fromkeys(["a.py", "b.py", "c.py"], SCRIPT)
    migrated(files)
    finished = tree()
    Path("byteps_torch_compat.py").unlink()
    write(files)
    assert interrupted("os.rename", "os.kill(os.getpid(), 9)") == -signal.SIGKILL
    assert [tree()[name] for name in files] == [finished["a.py"], *[SCRIPT.encode()] * 2]
    assert [file.path for file in migrate(".", write=True).files] == ["b.py", "c.py"]
    assert {name: tree()[name] for name in finished} == finished


def test_an_edit_made_during_the_run_is_not_overwritten():
    write(dict.fromkeys(["a.py", "b.py"], SCRIPT))
    assert interrupted("open", "Path('a.py').write_text('mine')") == 2
    assert tree() == {"a.py": b"mine", "b.py": SCRIPT.encode()}
