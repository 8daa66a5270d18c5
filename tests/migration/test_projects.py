"""Modules that import one another, and the helper modules between them."""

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

HVD = "import horovod.torch as hvd\n"
BARRIER = HVD + "hvd.barrier()\n"
HELPER = "byteps_torch_compat.py"


def helpers():
    return sorted(name for name in tree() if name.endswith(HELPER))


@pytest.mark.parametrize(
    "user",
    [
        "from dist import hvd\nhvd.allgather(x)\n",
        "from dist import hvd as h\nh.allgather(x)\n",
        "from dist import *\nhvd.allgather(x)\n",
        "import dist\ndist.hvd.allgather(x)\n",
    ],
)
def test_hvd_imported_from_another_module_offers_what_is_asked_of_it(user):
    assert migrated({"dist.py": HVD, "train.py": user}).exit_code == 0
    assert read("dist.py") == "import byteps_torch_compat as hvd\n"
    assert read("train.py") == user
    assert "def allgather(" in read(HELPER)
    assert "def broadcast(" not in read(HELPER)


def test_hvd_passed_as_a_value_offers_what_is_asked_of_it():
    loop = "def run(comm):\n    return comm.allreduce(comm.rank(), op=comm.Sum)\n"
    result = migrated({"loop.py": loop, "train.py": f"import loop\n{TRAIN}loop.run(hvd)\n"})
    assert result.exit_code == 0
    assert read("train.py").endswith("loop.run(bps_compat)\n")
    assert "def allreduce(" in read(HELPER)
    assert "def rank(" in read(HELPER)


@pytest.mark.parametrize(
    "user",
    [
        "from dist import hvd\nhvd.join()\n",
        "from dist import hvd as h\nh.join()\n",
        "from dist import hvd\nhvd.allreduce(x, process_set=evens)\n",
        "from dist import hvd\nhvd.init(comm=evens)\n",
        "from dist import hvd\nhvd.allreduce(x, op=hvd.Adasum)\n",
        "from dist import hvd\nhvd.no_such_thing()\n",
    ],
)
def test_a_provider_waits_for_a_user_that_cannot_be_ported(user):
    result = migrated({"dist.py": HVD, "train.py": user})
    assert findings(result) == [
        ("dist.py", None, "shared-program"),
        ("train.py", 2, "no-equivalent"),
    ]
    assert tree() == {"dist.py": HVD.encode(), "train.py": user.encode()}


def test_a_user_of_hvd_gets_the_warnings_too():
    user = "from dist import hvd\nop = hvd.Adasum if flag else hvd.Sum\n"
    write({"dist.py": HVD, "train.py": user})
    result = migrate(".")
    assert (findings(result), result.exit_code) == ([("train.py", 2, "raises-when-chosen")], 0)


def test_a_wrapper_module_that_is_called_hvd_is_not_taken_for_horovod():
    wrapper = f"{HVD}backend = hvd\ndef init(enabled): pass\n"
    user = "import wrapper as hvd\nhvd.init(True)\nhvd.backend.allgather(x)\n"
    assert findings(migrated({"wrapper.py": wrapper, "train.py": user})) == []
    assert "def allgather(" in read(HELPER)


def test_hvd_that_no_import_reaches_is_reported():
    assert "whole project" in assert_left("def f(hvd):\n    hvd.rank()\n", 2, "hidden-horovod")


def test_a_program_that_is_only_partly_ported_says_so():
    result = migrated({"log.py": TRAIN, "train.py": f"import log\n{HVD}hvd.join()\n"})
    assert findings(result) == [
        ("train.py", 3, "no-equivalent"),
        ("train.py", None, "shared-program"),
    ]
    assert read("log.py") == PORTED


def test_a_call_that_two_modules_make_is_not_plain():
    migrated({"log.py": TRAIN, "train.py": f"import log\n{TRAIN}"})
    assert read("log.py").endswith("bps_compat.init()\n")
    assert read("train.py").endswith("bps_compat.init()\n")


def test_two_programs_each_keep_their_plain_calls():
    migrated({"a.py": TRAIN, "b.py": TRAIN})
    assert tree() == {"a.py": PORTED.encode(), "b.py": PORTED.encode()}


def test_a_package_gets_one_helper():
    migrated(
        {
            "train.py": "import lib.sub.b, lib.a",
            "lib/__init__.py": "",
            "lib/a.py": BARRIER,
            "lib/sub/__init__.py": "",
            "lib/sub/b.py": BARRIER,
        }
    )
    assert helpers() == [f"lib/{HELPER}"]
    assert read("lib/sub/b.py").startswith("from .. import byteps_torch_compat as bps_compat\n")


def test_a_script_whose_folder_is_on_the_path_imports_the_helper_in_one_line():
    migrated({"tools/data.py": "", "tools/job.py": f"import data\n{BARRIER}"})
    assert read("tools/job.py").splitlines()[1] == "import byteps_torch_compat as bps_compat"


LAYOUT = {
    "top.py": "import lib.inner.deep, tools.job\n",
    "lib/__init__.py": "",
    "lib/inner/__init__.py": "",
    "lib/inner/deep.py": "",
    "lib/main.py": "import lib.inner.deep\n",
    "tools/job.py": "",
    "tools/by_path.py": "import sys; sys.path.append('extra'); import plugin\n",
    "extra/plugin.py": "",
    "my scripts/one line.py": "import os; ",
}


def assert_helper_is_found(*commands):
    for name in helpers():  # Only the import is under test, and BytePS need not be installed.
        Path(name).write_text("def barrier(): return 'found'")
    for arguments in commands:
        run = subprocess.run([sys.executable, "-BS", *arguments], capture_output=True, text=True)
        assert (run.stderr, set(run.stdout.split())) == ("", {"found"}), arguments


def test_the_helper_imports_however_a_script_is_run():
    migrated({name: f"{text}{HVD}print(hvd.barrier())\n" for name, text in LAYOUT.items()})
    assert_helper_is_found(
        ["top.py"],
        ["-m", "lib.main"],
        ["tools/job.py"],
        ["-m", "tools.job"],
        ["tools/by_path.py"],
        ["my scripts/one line.py"],
        ["-m", "lib.inner.deep"],
        ["lib/inner/deep.py"],
    )


@pytest.mark.parametrize(
    ("link", "target", "module"),
    [
        ("job/shared.py", "lib/inner/deep.py", "shared"),
        ("job/own/shared.py", "lib/inner/deep.py", "own.shared"),
        ("job/shared", "lib/inner", "shared.deep"),
    ],
)
def test_the_helper_imports_through_a_link(link, target, module):
    write(
        {
            "top.py": "from lib.inner import deep\nprint(deep.wait())\n",
            "lib/__init__.py": "",
            "lib/inner/__init__.py": "",
            "lib/inner/deep.py": f"{HVD}def wait(): return hvd.barrier()\n",
            "job/own/__init__.py": "",
            "job/main.py": f"from {module} import wait\nprint(wait())\n",
        }
    )
    Path(link).symlink_to(Path(target).absolute())
    assert migrated({}).exit_code == 0
    assert_helper_is_found(["top.py"], ["job/main.py"])


def test_hvd_is_followed_through_a_link():
    write({"lib/dist.py": HVD, "job/train.py": "from comm import hvd\nhvd.allgather(x)\n"})
    Path("job/comm.py").symlink_to("../lib/dist.py")
    assert migrated({}).exit_code == 0
    assert "def allgather(" in read(f"job/{HELPER}")


def test_a_later_run_appends_to_a_helper_that_was_edited():
    migrated({"a.py": BARRIER})
    edited = read(HELPER) + "\nMINE = 1\n"
    migrated({HELPER: edited, "b.py": f"{HVD}hvd.allgather(x)\n"})
    assert read(HELPER).startswith(edited)
    assert [read(HELPER).count(f"def {name}(") for name in ("_sum", "allgather")] == [1, 1]


def test_a_helper_that_cannot_be_extended_holds_its_users_back():
    result = migrated({HELPER: "def broken(:\n", "a.py": BARRIER})
    assert (read("a.py"), result.exit_code) == (BARRIER, 1)
    assert findings(result) == [("a.py", None, "unreadable-source")]


def test_processes_give_the_same_result_as_one():
    write({f"job{i}/train.py": BARRIER + "hvd.join()\n" * (i == 3) for i in range(20)})
    result = migrate(".", jobs=2)
    assert result == migrate(".", jobs=1)
    assert len(result.files) == 20 + 19
