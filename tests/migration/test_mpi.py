"""mpi4py beside Horovod. programs/torch_mpi.py has the numbers."""

import pytest

from tests.migration.results import run_on_the_stand_in
from tests.migration.support import TRAIN, assert_left, assert_ported, findings, migrated, read

WORLD = "from mpi4py import MPI\ncomm = MPI.COMM_WORLD\n"
FORMS = [
    "import mpi4py\nmpi4py.rc.initialize = False\nimport mpi4py.MPI\nw = mpi4py.MPI.COMM_WORLD",
    "import mpi4py.MPI as M\nw = M.COMM_WORLD",
    "from mpi4py import MPI as M, rc\nw = None or M.COMM_WORLD",
    "from mpi4py.MPI import COMM_WORLD as w",
    "from mpi4py.MPI import *\nw = COMM_WORLD",
    "try:\n    from mpi4py import MPI\nexcept ImportError:\n    MPI = None\n"
    "w = MPI and MPI.COMM_WORLD",
    "def world():\n    from mpi4py import MPI\n    return MPI.COMM_WORLD\nw = world()",
    "from mpi4py import MPI\nclass Job:\n    def __init__(self, c):\n        self.c = c\n"
    "w = Job(MPI.COMM_WORLD).c",
    "from shared import comm as w",
]


def test_the_world_works_however_it_is_imported():
    use = "assert (w.allgather(w.rank), w.bcast(w.Get_rank()), w.allreduce(2)) == ([0, 1], 0, 4)\n"
    start = TRAIN.replace("torch", "mxnet")
    files = {f"{i}/fit.py": f"{start}{form}\n{use}" for i, form in enumerate(FORMS)}
    assert findings(migrated(files | {f"{len(FORMS) - 1}/shared.py": WORLD})) == []
    run_on_the_stand_in("mxnet", files)


@pytest.mark.parametrize(
    "use",
    [
        "comm.Split(1)",
        "MPI.COMM_SELF",
        "h5py.File(name, comm=comm)",
        "def f(c=comm): c.send(1, 0)",
        "self.c = comm; self.c.Allreduce(a, b)",
        "comm.allreduce(1, op=MPI.MAXLOC)",
        "from mpi4py.futures import MPIPoolExecutor",
    ],
)
def test_the_rest_of_mpi4py_is_reported(use):
    assert "MPI" in assert_left(f"{TRAIN}{WORLD}{use}\n", 5, "no-equivalent")


def test_what_another_file_does_with_the_world_is_checked():
    user = {"user.py": "from train import comm as c\nc.recv()\n"}
    assert "user.py:2" in assert_left(TRAIN + WORLD, None, "no-equivalent", beside=user)


def test_mpi4py_without_horovod_is_not_touched():
    text = "from mpi4py import MPI\nMPI.COMM_WORLD.bcast(1)\n"
    assert_ported(text, text, "solver.py", beside={"train.py": TRAIN})


def test_a_helper_from_the_first_release_is_not_taken_for_a_new_one():
    old = 'class MPI:\n    """Stands in for mpi4py\'s world."""\n'
    message = assert_left(
        TRAIN + WORLD, None, "shared-program", beside={"byteps_torch_compat.py": old}
    )
    assert "earlier release's MPI" in message
    assert read("byteps_torch_compat.py") == old
