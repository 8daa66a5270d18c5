"""BytePS, for all of Horovod's frameworks."""

from modelfix.migration.horovod import PLACE, FrontEnd
from modelfix.migration.targets.base import Launcher, Target


def _front_end(name: str, imports: str, *templates: str) -> FrontEnd:
    helper = f"byteps_{name.replace('tensorflow.', 'tf_')}_compat"
    shared = ["torch_shared", "mpi4py"] if name == "torch" else ["mpi4py"]
    paths = (*(f"byteps/{each}" for each in ("common", *templates)), *shared)
    return FrontEnd(name, f"byteps.{name}", helper, paths, imports, "BytePS", "bpslaunch")


_TENSORFLOW = "import byteps.tensorflow as bps\n"
_GRAPHS = ("tensorflow_sums", "tensorflow_gradients")
DATA_SERVICE = FrontEnd(
    "tensorflow.data", "", "byteps_tf_data_compat", ("byteps/data_service",), whole=True
)
COMPUTE_WORKERS = (
    "the data service's compute workers must come from the helper module too\n"
    f"Start them with `python {DATA_SERVICE.helper}.py` and the same arguments."
)
_MODULES = (
    DATA_SERVICE,
    FrontEnd("runner.common.util.env", "", "byteps_env_compat", ("byteps/launcher",), whole=True),
    _front_end(
        "tensorflow.keras",
        f"{_TENSORFLOW}import byteps.tensorflow.keras as bps_keras\nfrom tensorflow import keras\n",
        *_GRAPHS,
        "keras",
    ),
    _front_end("tensorflow", _TENSORFLOW, *_GRAPHS, "tensorflow"),
    _front_end(
        "keras", f"{_TENSORFLOW}import byteps.keras as bps_keras\nimport keras\n", *_GRAPHS, "keras"
    ),
    _front_end(
        "torch", "import byteps.torch as bps\n", "torch", "torch_optimizer", "torch_training"
    ),
    _front_end("mxnet", "import byteps.mxnet as bps\n", "mxnet"),
)
_ALL_GPUS = (
    "BytePS needs each rank to see all of its host's GPUs\n"
    "Leave CUDA_VISIBLE_DEVICES alone, and pick the GPU by the local rank in the framework."
)
_ADVICE = {
    "elastic": "Train with a fixed number of workers, and resume from checkpoints.",
    "spark ray run runner": "Move the training into a script, and start that with bpslaunch.",
    "join": "Give every rank the same number of steps, and end with a barrier.",
    "ProcessSet add_process_set remove_process_set global_process_set process_set_included_op "
    "process_set process_sets comm": (
        "Every BytePS call spans all ranks. Run each group as its own job."
    ),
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

BYTEPS = Target(
    name="byteps",
    title="BytePS",
    launcher=Launcher(
        "bpslaunch",
        formulas={
            "rank": "DMLC_WORKER_ID * BYTEPS_LOCAL_SIZE + BYTEPS_LOCAL_RANK",
            "size": "DMLC_NUM_WORKER * BYTEPS_LOCAL_SIZE",
            "local rank": "BYTEPS_LOCAL_RANK",
            "local size": "BYTEPS_LOCAL_SIZE",
            "host": "DMLC_WORKER_ID",
            "hosts": "DMLC_NUM_WORKER",
        },
        renames=("local rank", "local size"),
        hosts="DMLC_NUM_WORKER",
        first_host="DMLC_PS_ROOT_URI",
        per_host="BYTEPS_LOCAL_SIZE",
        slurm_hosts="DMLC_NUM_WORKER",
        options={
            "interface": ("DMLC_INTERFACE",),
            "mpi interface": ("DMLC_INTERFACE",),
            "log-level": ("BYTEPS_LOG_LEVEL",),
        },
        needs_shell=True,
    ),
    requirement="byteps==0.2.5.post15",
    is_installed=False,
    oldest_python=(3, 6),
    modules=_MODULES,
    package="byteps",
    alias="bps",
    plain={name: name for name in (*PLACE, "shutdown", "Compression")},
    # A second call would reuse the first one's tensor names.
    plain_if_once=frozenset({"init", "broadcast_parameters"}),
    options=("Adasum", "run"),
    idle=frozenset(
        {"device", "device_dense", "device_sparse", "groups", "num_groups", "priority", "inplace"}
    ),
    lost_attributes=frozenset({"process_set"}),
    advice=_ADVICE,
    answers_before_init=True,
    build_prefix="BYTEPS",
    cautions={
        "visible GPUs in python": _ALL_GPUS,
        "visible GPUs in shell": _ALL_GPUS,
        "no GPU": "BytePS needs CUDA and a GPU, where Horovod also ran on a CPU. Give it both.",
    },
)
