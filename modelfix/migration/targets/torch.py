"""torch.distributed, for Horovod's torch programs."""

from modelfix.migration.horovod import FrontEnd
from modelfix.migration.targets.base import Launcher, Target

_TEMPLATES = ("world", "process_sets", "handles", "calls", "collectives", "optimizer", "adasum")
_FRONT_END = FrontEnd(
    "torch",
    "torch.distributed",
    "torch_distributed_compat",
    (*(f"torch/{name}" for name in _TEMPLATES), "torch_shared", "mpi4py"),
    title="torch.distributed",
    launcher="torchrun",
)
_ENVIRONMENT = FrontEnd(
    "runner.common.util.env", "", "torchrun_env_compat", ("torch/launcher",), whole=True
)
_ELASTIC = (
    "Use torchrun --nnodes=MIN:MAX --max-restarts=N --rdzv-backend=c10d. It restarts all ranks "
    "when the hosts change, so save checkpoints, and load the last one at the start."
)

TORCH = Target(
    name="torch",
    title="torch.distributed",
    launcher=Launcher(
        "torchrun",
        formulas={
            "rank": "RANK",
            "size": "WORLD_SIZE",
            "local rank": "LOCAL_RANK",
            "local size": "LOCAL_WORLD_SIZE",
            "host": "GROUP_RANK",
            "hosts": "GROUP_WORLD_SIZE",
        },
        renames=("rank", "size", "local rank", "local size", "host", "hosts"),
        hosts="NNODES",
        first_host="MASTER_ADDR",
        per_host="NPROC_PER_NODE",
        slurm_hosts="SLURM_JOB_NUM_NODES",
        options={
            "interface": ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"),
            "mpi interface": ("GLOO_SOCKET_IFNAME",),
        },
        needs_shell=False,
        other_names=("torch.distributed.run",),
    ),
    requirement="torch",
    is_installed=True,
    oldest_python=(3, 8),
    modules=(_ENVIRONMENT, _FRONT_END),
    package="torch.distributed",
    alias="dist",
    plain={"rank": "get_rank", "size": "get_world_size", "is_initialized": "is_initialized"},
    plain_if_bare=frozenset({"barrier"}),
    options=("run",),
    idle=frozenset({"groups", "num_groups", "start_timeline", "stop_timeline"}),
    lost_attributes=frozenset({"_allreduce_grad_async", "_make_hook", "_grad_accs"}),
    advice={
        "tensorflow keras mxnet": "Port this program with `--to byteps`.",
        "elastic": _ELASTIC,
        "spark ray run runner": "Move the training into a script, and start that with torchrun.",
        "comm": "Start all ranks with init(), and give a part of them a ProcessSet.",
        "start_timeline stop_timeline": "Use torch.profiler.",
    },
    lightning="ddp",
    cautions={
        "visible GPUs in python": (
            "with NCCL, init() reads CUDA_VISIBLE_DEVICES, and a later change has no effect\n"
            "Pick the GPU with torch.cuda.set_device and the local rank."
        ),
        "old torch": "the helper module needs torch 2.1 or later\nUse a later one.",
        "own group": (
            "the port's init() now starts torch's default process group, which this line is about\n"
            "If the program can also run on torch.distributed itself, see that only one path runs."
        ),
    },
)
