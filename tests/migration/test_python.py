"""One module: its imports, its calls, and what it is left alone for."""

import pytest

from tests.migration.support import (
    TRAIN,
    assert_left,
    assert_ported,
    findings,
    migrated,
    read,
    tree,
)

BOTH = "import byteps.torch as bps\nimport byteps_torch_compat as bps_compat\n"
HVD = "import horovod.torch as hvd\n"


@pytest.mark.parametrize("front", ["tensorflow", "tensorflow.keras", "keras", "torch", "mxnet"])
def test_each_front_end_keeps_its_name(front):
    assert_ported(
        f"import horovod.{front} as hvd  # all ranks\nhvd.init()\nprint(hvd . rank( ))\n",
        f"import byteps.{front} as bps  # all ranks\nbps.init()\nprint(bps.rank( ))\n",
    )
    assert list(tree()) == ["train.py"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import horovod.torch\nhorovod.torch.size()", "import byteps.torch\nbyteps.torch.size()"),
        ("from horovod import torch as hvd\nhvd.size()", "import byteps.torch as bps\nbps.size()"),
        ("import horovod.torch as dist\ndist.size()", "import byteps.torch as dist\ndist.size()"),
        (
            "from horovod.tensorflow import keras as k\nk.size()",
            "import byteps.tensorflow.keras as k\nk.size()",
        ),
        (
            "import os, horovod.torch as hvd\nhvd.size()",
            "import os\nimport byteps.torch as bps\nbps.size()",
        ),
        (
            "import horovod.torch as hvd; hvd.size()",
            "import byteps.torch as bps; bps.size()",
        ),
        (
            "from horovod.torch import rank as r, allgather\nallgather(r())",
            "from byteps.torch import rank as r\nfrom byteps_torch_compat import allgather\n"
            "allgather(r())",
        ),
        (
            "from horovod.torch.mpi_ops import Sum",
            "from byteps_torch_compat import Sum",
        ),
        (
            "from horovod.torch import *\nallgather(size())",
            "from byteps.torch import size\nfrom byteps_torch_compat import allgather\n"
            "allgather(size())",
        ),
        (
            "from horovod.torch import (\n    rank,  # ours\n    size,\n)",
            "# ours\nfrom byteps.torch import rank, size",
        ),
        (
            'import horovod.torch as hvd\nprint(f"{hvd.rank()} hvd.rank()")  # hvd.rank()',
            'import byteps.torch as bps\nprint(f"{bps.rank()} hvd.rank()")  # hvd.rank()',
        ),
        (
            "import horovod.torch as hvd\nbps = 8 * hvd.size()",
            "import byteps.torch as hvd\nbps = 8 * hvd.size()",
        ),
    ],
)
def test_forms_of_import(before, after):
    assert_ported(before + "\n", after + "\n")


def test_names_are_resolved_by_scope():
    template = """
        def size():
            import {}
            return [{}.size() for _ in "ab"]

        def other(hvd):
            return hvd.size()
        """
    assert_ported(
        template.format("horovod.torch as hvd", "hvd"),
        template.format("byteps.torch as bps", "bps"),
    )


def test_an_optional_import_stays_optional():
    assert_ported(
        """
        try:
            import horovod.torch as hvd
        except ImportError:
            hvd = None
        if hvd is not None:
            hvd.barrier()
        """,
        """
        try:
            import byteps.torch as bps
            import byteps_torch_compat as bps_compat
        except ImportError:
            bps = None
        if bps is not None:
            bps_compat.barrier()
        """,
    )


def test_a_variable_with_a_front_end_in_each_branch_keeps_its_uses():
    template = """
        def setup(eager):
            global hvd
            if eager:
                import {} as hvd
            else:
                import {} as hvd

        def total(x):
            return hvd.allreduce(x, op=hvd.Sum)
        """
    assert_ported(
        template.format("horovod.torch", "horovod.tensorflow"),
        template.format("byteps_torch_compat", "byteps_tensorflow_compat"),
    )
    assert "def allreduce(" in read("byteps_torch_compat.py")
    assert "def allreduce(" in read("byteps_tensorflow_compat.py")


def test_calls_that_mean_the_same_need_no_helper():
    body = (
        "{0}.init()\n"
        "print({0}.local_rank(), {0}.local_size(), {0}.Compression.fp16)\n"
        "{0}.broadcast_parameters(net.state_dict(), root_rank=0)\n"
    )
    assert_ported(HVD + body.format("hvd"), "import byteps.torch as bps\n" + body.format("bps"))
    assert list(tree()) == ["train.py"]


@pytest.mark.parametrize(
    "code",
    [
        "{0}.DistributedOptimizer(opt)",
        "{0}.DistributedOptimizer(opt, net.named_parameters(), op={0}.Sum)",
        "{0}.broadcast_parameters(net.state_dict(), **options)",
        "[{0}.broadcast_parameters(net.state_dict(), 0) for net in nets]",
        "{0}.broadcast_parameters(a.state_dict(), 0); {0}.broadcast_parameters(b.state_dict(), 0)",
        "{0}.broadcast_parameters(list(net.parameters()), 0)",
        "{0}.allreduce(x, False)",
        "map({0}.allreduce, xs)",
    ],
)
def test_calls_that_byteps_would_get_wrong_go_to_the_helper(code):
    assert_ported(
        f"{TRAIN}{code.format('hvd')}\n", f"{BOTH}bps.init()\n{code.format('bps_compat')}\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Warmup(0.1, 3)", "Warmup(initial_lr=0.1, warmup_epochs=3)"),
        ("Warmup(5, verbose=1)", "Warmup(warmup_epochs=5, verbose=1)"),
        ("Warmup(n, initial_lr=x)", "Warmup(warmup_epochs=n, initial_lr=x)"),
        (
            "Schedule(lr, lambda e: 1, 2)",
            "Schedule(initial_lr=lr, multiplier=lambda e: 1, start_epoch=2)",
        ),
        ("Schedule(0.1, start_epoch=30)", "Schedule(multiplier=0.1, start_epoch=30)"),
    ],
)
def test_a_schedules_arguments_are_named(before, after):
    before, after = ("LearningRate" + each.replace("(", "Callback(") for each in (before, after))
    assert_ported(
        f"import horovod.keras as hvd\nhvd.callbacks.{before}\n",
        f"import byteps.keras as bps\nbps.callbacks.{after}\n",
    )


def test_a_schedule_whose_order_cannot_be_told_gets_a_warning():
    text = "import horovod.keras as hvd\nhvd.callbacks.LearningRateWarmupCallback(x)\n"
    assert findings(migrated({"a.py": text})) == [("a.py", 2, "assumed-release")]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("hvd.elastic.run(train)", "fixed number of workers"),
        ("import horovod.spark", "bpslaunch"),
        ("from horovod.ray import RayExecutor", "bpslaunch"),
        ("hvd.join()", "same number of steps"),
        ("hvd.add_process_set([0])", "spans all ranks"),
        ("hvd.allreduce(x, process_set=evens)", "spans all ranks"),
        ("hvd.broadcast(x, 0, None, evens)", "spans all ranks"),
        ("hvd.init([0, 1])", "spans all ranks"),
        ("hvd.init(comm=group)", "spans all ranks"),
        ("hvd.alltoall(x)", "allgather"),
        ("hvd.allreduce(x, op=hvd.Adasum)", "Average"),
        ("hvd.no_such_thing()", "Replace it"),
        ("assert hvd.mpi_threads_supported()", "Remove the assertion"),
        ("from mpi4py import MPI; MPI.COMM_WORLD.Bcast(x)", "COMM_WORLD.bcast"),
        ("os.environ['OMPI_COMM_WORLD_RANK'] = '0'", "hvd.rank()"),
    ],
)
def test_what_has_no_equivalent_leaves_the_whole_file(code, advice):
    assert advice in assert_left(f"{TRAIN}hvd.barrier()\n{code}\n", 4, "no-equivalent")
    assert list(tree()) == ["train.py"]


def test_every_cause_in_a_file_is_reported_at_once():
    result = migrated({"a.py": f"{TRAIN}hvd.join()\nhvd.elastic\n"})
    assert findings(result) == [("a.py", 3, "no-equivalent"), ("a.py", 4, "no-equivalent")]


@pytest.mark.parametrize(
    "code",
    [
        "hvd = importlib.import_module('horovod.torch')",
        "Trainer(strategy='horovod')",
        "from tensorpack import HorovodTrainer; HorovodTrainer()",
        "subprocess.run(['horovodrun', '-np', '2'])",
    ],
)
def test_horovod_that_cannot_be_followed_is_reported(code):
    assert_left(code + "\n", 1, "hidden-horovod")


def test_an_option_behind_a_flag_is_ported_with_a_warning():
    code = "{0}.allreduce(x, op={0}.Adasum if args.adasum else {0}.Average)\n"
    assert_ported(
        TRAIN + code.format("hvd"),
        f"{BOTH}bps.init()\n" + code.format("bps_compat"),
        warnings=[(3, "raises-when-chosen")],
    )


@pytest.mark.parametrize(
    "files",
    [
        {"fit.py": "class A:\n    def sum(self, x): return {}\nreduce = A() if on else None"},
        {"fit.py": "def inner(x): return {}\ndef outer(x): return inner(x)\nif on: outer(1)"},
        {"fit.py": "def f(on):\n    if not on:\n        return\n    {}"},
        {"fit.py": "@registry.register('adasum')\ndef f(x): return {}"},
        {"fit.py": "def f(x): return {}", "main.py": "import fit\nTABLE = dict(a=1) or fit.f"},
    ],
)
def test_adasum_that_only_an_option_reaches_raises_when_chosen(files):
    code = HVD + files["fit.py"].format("hvd.allreduce(x, op=hvd.Adasum)")
    result = migrated(files | {"fit.py": code})
    assert ([rule for *_, rule in findings(result)], result.exit_code) == (
        ["raises-when-chosen"],
        0,
    )


@pytest.mark.parametrize(
    "files",
    [
        {"fit.py": "def f(x): return {}"},
        {"fit.py": "def f(x): return {}\nif on: f(1)\nf(2)"},
        {"fit.py": "def f(x): return {} + g(x)\ndef g(x): return f(x)"},
        {"fit.py": "if hvd.size() > 1:\n    {}"},
        {"fit.py": "def f(x): return {}\nif on: f(1)", "main.py": "from fit import f as g\ng(1)"},
    ],
)
def test_adasum_that_may_always_run_leaves_the_file(files):
    code = HVD + files["fit.py"].format("hvd.allreduce(x, op=hvd.Adasum)")
    assert [rule for *_, rule in findings(migrated(files | {"fit.py": code}))] == ["no-equivalent"]


@pytest.mark.parametrize("argument", ["groups=2", "num_groups=n"])
def test_an_argument_without_effect_gets_a_warning(argument):
    result = migrated({"a.py": f"{TRAIN}hvd.DistributedOptimizer(opt, {argument})\n"})
    assert (findings(result), result.exit_code) == ([("a.py", 3, "no-effect")], 0)


@pytest.mark.parametrize("use", ["opt._groups = None", "opt.process_set", "other._p_to_group"])
def test_an_attribute_that_the_optimizer_lacks_is_reported(use):
    code = f"{TRAIN}opt = hvd.DistributedOptimizer(opt)\nargs.process_set, model._groups\n{use}\n"
    assert_left(code, 5, "no-equivalent")
