"""Calls before init() and after shutdown() raise, and each collective waits for every rank."""

import os
import time
from pathlib import Path

import horovod.torch as hvd
import torch
from horovod.runner.common.util.env import get_env_rank_and_size
from mpi4py import MPI
from record import save


def answer(call):
    try:
        return call()
    except ValueError as error:
        return str(error)


results = {"before": [*map(answer, [hvd.rank, hvd.size, hvd.local_rank, hvd.local_size])]}
results["variables"] = [int(os.environ["PMI_RANK"]), os.getenv("PMI_SIZE"), get_env_rank_and_size()]
try:
    hvd.size()
except ValueError as error:
    if "Horovod has not been initialized" not in str(error):
        raise
    hvd.init(comm=MPI.COMM_WORLD)
rank = hvd.rank()
results["mpi4py"] = [MPI.COMM_WORLD.allreduce(rank), MPI.COMM_WORLD.gather(rank, root=1)]

for name, wait in {
    "barrier": lambda: hvd.barrier(),
    "allreduce": lambda: hvd.allreduce(torch.tensor([])),
    "allgather": lambda: hvd.allgather(torch.tensor([])),
    "broadcast": lambda: hvd.broadcast(torch.ones(1), 0),
    "object": lambda: hvd.broadcast_object(None),
}.items():
    if rank == hvd.size() - 1:
        time.sleep(0.1)
        Path(name).touch()
    wait()
    results[name] = Path(name).exists()

hvd.shutdown()
hvd.shutdown()
results["after"] = [hvd.is_initialized(), answer(hvd.size)]
save(rank, results)
