"""Programs that ask Horovod whether it has started, by catching its error."""

from tests.migration.results import run_on_the_stand_in
from tests.migration.support import PORTED, TRAIN, assert_ported, findings, migrated

HVD = "import horovod.mxnet as hvd\n"
LAZY = "try:\n    {}\nexcept {}:\n    hvd.init()\n"
PROGRAMS = [
    {"fit.py": LAZY.format("hvd.size()", "ValueError")},
    {
        "fit.py": "def ask(): return hvd.local_rank()\n"
        + LAZY.format("ask()", "(OSError, Exception)")
    },
    {"fit.py": "from horovod.mxnet import rank\n" + LAZY.format("rank()", "")},
    {"fit.py": "ERRORS = (ValueError,)\n" + LAZY.format("hvd.cross_size()", "ERRORS")},
    {
        "fit.py": "import contextlib\nknown = False\nwith contextlib.suppress(ValueError):\n"
        "    known = hvd.size()\nif not known:\n    hvd.init()\n"
    },
    {
        "fit.py": "import a\n" + LAZY.format("a.ask()", "ValueError"),
        "a.py": f"{HVD}ask = hvd.size\n",
    },
    {
        "fit.py": "import b\nb.start(hvd)\n",
        "b.py": "def start(hvd):\n " + LAZY.format("hvd.size()", "").replace("\n", "\n "),
    },
    {"fit.py": "hvd.init()\nhvd.shutdown()\nassert not hvd.is_initialized()\nhvd.init()\n"},
]


def test_each_program_starts_once_and_finds_the_other_rank():
    check = "assert hvd.allgather_object(hvd.rank()) == [0, 1]\n"
    files = {
        f"{i}/{name}": f"{HVD}{text}{check}" if name == "fit.py" else text
        for i, program in enumerate(PROGRAMS)
        for name, text in program.items()
    }
    assert findings(migrated(files)) == []
    run_on_the_stand_in("mxnet", [name for name in files if name.endswith("fit.py")])


def test_a_handler_that_cannot_catch_the_error_changes_nothing():
    code = "try:\n    print({}.rank())\nexcept OSError:\n    pass\n"
    assert_ported(TRAIN + code.format("hvd"), PORTED + code.format("bps"))
