"""Collectives and an optimizer on a part of the ranks."""

import os

import horovod.torch as hvd
import torch
from record import normal, save

os.environ["HOROVOD_DYNAMIC_PROCESS_SETS"] = "1"
first = hvd.ProcessSet([0])
results = {"before": [first.size(), first.rank(), first.process_set_id]}
hvd.init(process_sets=[first])
rank, size = hvd.rank(), hvd.size()
rest = hvd.add_process_set(range(1, size))
mine = rest if rank else first
results["sets"] = [
    [each.ranks, each.size(), each.included(), each.process_set_id]
    for each in (hvd.global_process_set, first, rest)
]
results["rank"] = [mine.rank(), hvd.global_process_set.rank()]
for name, call in {
    "foreign": (first if rank else rest).rank,
    "twice": lambda: hvd.add_process_set([0]),
}.items():
    try:
        call()
    except ValueError:
        results[name] = "raised"

x = torch.from_numpy(normal(rank, 2, 2)).requires_grad_()
outputs = [
    hvd.allreduce(x, process_set=mine),
    hvd.allgather(x[: 1 + rank % 2], process_set=mine),
    hvd.broadcast(x, mine.ranks[-1], process_set=mine),
    hvd.alltoall(x, process_set=mine),
    hvd.reducescatter(x, op=hvd.Sum, process_set=mine),
]
results["gradients"] = [torch.autograd.grad((y**2).sum() * (1 + rank), x)[0] for y in outputs]
results["outputs"] = [each.detach() for each in outputs]
results["object"] = hvd.broadcast_object(rank, mine.ranks[0], process_set=mine)
hvd.barrier(process_set=mine)

world = hvd.global_process_set
for name, process_set in {"mine": mine, "rest": rest, "all": world, "all again": world}.items():
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    optimizer = hvd.DistributedOptimizer(optimizer, [(name, weight)], process_set=process_set)
    for _ in range(2):
        optimizer.zero_grad()
        (weight**2 * (1 + rank)).sum().backward()
        optimizer.step()
    results[f"trained with {name}"] = weight.detach()

results["removed"] = [hvd.remove_process_set(each) for each in (rest, rest, world)]
results["after"] = [rest.size(), hvd.allreduce(torch.tensor(1.0 + rank), name="after")]
save(rank, results)
