"""mpi4py's calls on its world, before and after Horovod starts."""

import time
from pathlib import Path

import horovod.torch as hvd
import numpy as np
from mpi4py import MPI
from mpi4py.MPI import COMM_WORLD as world
from record import save

rank = world.Get_rank()
results = {"early": [world.bcast(7 + rank, root=1), hvd.is_initialized()]}
hvd.init(comm=world)
results["place"] = [rank == hvd.rank(), world.rank, world.size, world.Get_size()]
results["gather"] = world.gather({"rank": rank}, root=1)
results["allgather"] = world.allgather("x" * (1 + rank))
results["scatter"] = world.scatter(None if rank else ["a", "b"])
results["sums"] = [world.allreduce(each) for each in (rank + 0.5, [rank], np.arange(2) + rank)]
operations = (MPI.MAX, MPI.MIN, MPI.PROD, MPI.LAND, MPI.LOR)
results["operations"] = [world.allreduce(3 * rank, op=each) for each in operations]
results["reduce"] = world.reduce(2 + rank, MPI.PROD)

if rank == 0:
    time.sleep(0.5)
    Path("ready").touch()
MPI.COMM_WORLD.Barrier()
results["ready"] = Path("ready").exists()
save(rank, results)
