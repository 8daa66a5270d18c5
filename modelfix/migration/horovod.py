"""Horovod's front ends, and what becomes of their names."""

from dataclasses import dataclass

RELEASE = "0.28.1"
BYTEPS_REQUIREMENT = "byteps==0.2.5.post15"


@dataclass(frozen=True)
class FrontEnd:
    """A Horovod module, such as `horovod.torch`, and the recipe for its helper module.

    `name` is the part after `horovod.` or `byteps.`. The helper is built from the source in
    `imports` and from `templates`, where a later definition overrides an earlier one.

    `whole` is set where BytePS has no such module. The helper is then one template copied whole,
    and `whole` is the middle part of its name.
    """

    name: str
    imports: str
    templates: tuple[str, ...]
    whole: str = ""

    @property
    def helper(self) -> str:
        """The name of the helper module, such as `byteps_torch_compat`."""
        return f"byteps_{self.whole or self.name.replace('tensorflow.', 'tf_')}_compat"


_TENSORFLOW = "import byteps.tensorflow as bps\n"
_GRAPHS = ("common", "tensorflow_sums", "tensorflow_gradients")
FRONT_ENDS = (  # The longest name comes first.
    FrontEnd(
        "tensorflow.keras",
        f"{_TENSORFLOW}import byteps.tensorflow.keras as bps_keras\nfrom tensorflow import keras\n",
        (*_GRAPHS, "keras"),
    ),
    FrontEnd("tensorflow", _TENSORFLOW, (*_GRAPHS, "tensorflow")),
    FrontEnd(
        "keras",
        f"{_TENSORFLOW}import byteps.keras as bps_keras\nimport keras\n",
        (*_GRAPHS, "keras"),
    ),
    FrontEnd(
        "torch",
        "import byteps.torch as bps\n",
        ("common", "torch", "torch_optimizer", "torch_training"),
    ),
    FrontEnd("mxnet", "import byteps.mxnet as bps\n", ("common", "mxnet")),
)
DATA_SERVICE = FrontEnd("tensorflow.data", "", ("data_service",), whole="tf_data")
MODULES = (
    DATA_SERVICE,
    FrontEnd("runner.common.util.env", "", ("launcher",), whole="env"),
    *FRONT_ENDS,
)

# Before init(), Horovod raises ValueError for these, and BytePS answers 0 or 1.
PLACE = frozenset({"rank", "size", "local_rank", "local_size"})
# After init(), these mean the same in BytePS, however they are called.
PLAIN = PLACE | {"shutdown", "Compression"}
# The helper has these only to raise an error, so they may stand only where an option chooses them.
OPTIONS = ("Adasum", "run")
# These mean the same in BytePS only if a process calls them once. A second call would reuse the
# first one's tensor names.
PLAIN_ONCE = frozenset({"init", "broadcast_parameters"})

_SUBMODULES = frozenset(
    {"mpi_ops", "functions", "compression", "optimizer", "sync_batch_norm", "callbacks"}
    | {"compute_service", "compute_worker"}
)


@dataclass(frozen=True)
class Meaning:
    """The front end and the member that a dotted path into Horovod refers to.

    `length` counts the parts of the path up to and including `name`.
    """

    front: FrontEnd | None
    name: str | None
    length: int
    in_submodule: bool = False


def meaning(path: tuple[str, ...]) -> Meaning:
    """Return the front end and the member that a dotted path refers to.

    `horovod.torch.mpi_ops.Sum.real` is `Sum` of the torch front end, with a length of 4.
    """
    for front in MODULES:
        module = ("horovod", *front.name.split("."))
        if path[: len(module)] == module:
            rest = path[len(module) :]
            nested = bool(rest) and rest[0] in _SUBMODULES
            length = len(module) + 1 if nested else len(module)
            name = path[length] if len(path) > length else None
            return Meaning(front, name, length + 1 if name else length, nested)
    return Meaning(None, path[1] if len(path) > 1 else None, min(len(path), 2))


_ADVICE = {
    "elastic": "Train with a fixed number of workers, and resume from checkpoints.",
    "spark ray run runner": "Move the training into a script, and start that with bpslaunch.",
    "join": "Give every rank the same number of steps, and end with a barrier.",
    "ProcessSet add_process_set remove_process_set global_process_set process_set_included_op "
    "process_set process_sets": "Every BytePS call spans all ranks. Run each group as its own job.",
    "alltoall alltoall_async": "Use hvd.allgather, and let each rank take its part.",
    "reducescatter reducescatter_async grouped_reducescatter grouped_reducescatter_async": (
        "Use hvd.allreduce, and let each rank take its part."
    ),
    "grouped_allreduce_async grouped_allreduce_async_ grouped_allgather_async "
    "sparse_allreduce_async": "Make one call for each dense tensor.",
    "start_timeline stop_timeline": "Remove the call, and set BYTEPS_TRACE_ON=1 to trace.",
    "BestModelCheckpoint": "Use Keras's ModelCheckpoint with save_best_only=True.",
    "broadcast_object_fn": "Use hvd.broadcast_object.",
    "PartialDistributedOptimizer PartialDistributedGradientTape register_local_var "
    "register_local_source local_variables": "Give the local variables an optimizer of their own.",
    "HorovodInternalError": "BytePS aborts instead of raising. Remove the handler.",
    "Adasum": "Use hvd.Average, and tune the learning rate again.",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
COMPUTE_WORKERS = (
    "the data service's compute workers must come from the helper module too\n"
    f"Start them with `python {DATA_SERVICE.helper}.py` and the same arguments."
)


def lack(spelling: str, name: str) -> str:
    """Return the message that BytePS lacks `spelling`, with the advice for `name`."""
    advice = ADVICE.get(name, "Replace it, and run migrate again.")
    return f"BytePS has nothing like {spelling}\n{advice}"
