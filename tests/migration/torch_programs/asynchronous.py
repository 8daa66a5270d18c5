"""Every asynchronous collective. Calls with names may come in another order on each rank."""

import os

import horovod.torch as hvd
import torch
from record import normal, save

os.environ["HOROVOD_DYNAMIC_PROCESS_SETS"] = "1"
hvd.init()
rank, size, results = hvd.rank(), hvd.size(), {}


def own(seed, *shape):
    return torch.from_numpy(normal(10 * seed + rank, *shape))


def keep(name, *tensors):
    results[name] = [[each.clone(), list(each.shape), str(each.dtype)] for each in tensors]


# Each rank's first call is another: an asynchronous one, or the making of an optimizer.
handle = hvd.allreduce_async(own(0, 2), name="first") if rank else None
weight = torch.nn.Parameter(torch.ones(2))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=0.1))
keep("first", hvd.synchronize(handle if rank else hvd.allreduce_async(own(0, 2), name="first")))

x, rows = own(1, 2, 3), own(2, 1 + 2 * rank, 2)
scaled = {"prescale_factor": 0.5, "postscale_factor": 3.0}
splits = [(rank + other) % 3 for other in range(size)]
starters = {
    "allreduce": lambda name: hvd.allreduce_async(x, name=name, **scaled),
    "allreduce_": lambda name: hvd.allreduce_async_(own(5, 2, 3), name=name),
    "grouped": lambda name: hvd.grouped_allreduce_async([x, own(6, 1)], name=name),
    "grouped_": lambda name: hvd.grouped_allreduce_async_([own(7, 2), own(8, 2)], name=name),
    "allgather": lambda name: hvd.allgather_async(rows, name),
    "grouped allgather": lambda name: hvd.grouped_allgather_async([rows, x], name),
    "broadcast": lambda name: hvd.broadcast_async(x, 0, name),
    "broadcast_": lambda name: hvd.broadcast_async_(own(2, 2, 3), 1, name),
    "alltoall": lambda name: hvd.alltoall_async(own(8, sum(splits)), splits, name),
    "scatter": lambda name: hvd.reducescatter_async(own(3, 4), name),
    "grouped scatter": lambda name: hvd.grouped_reducescatter_async([own(3, 4), own(4, 5)], name),
}
for is_named in (False, True):
    names = list(starters)
    if is_named:  # Each rank has its own order.
        names = names[3 * rank :] + names[: 3 * rank]
    handles = {name: starters[name](name if is_named else None) for name in names}
    while not hvd.poll(handles[names[-1]]):
        pass
    for name, handle in handles.items():
        result = hvd.synchronize(handle)
        keep(f"{name}, named={is_named}", *([result] if torch.is_tensor(result) else result))
    results["a second wait"] = hvd.synchronize(handle)

if rank:
    early = [hvd.allreduce_async(own(seed, 2), name=f"turn {seed}") for seed in (2, 1)]
    keep("turns", *reversed([hvd.synchronize(handle) for handle in early]))
else:
    keep(
        "turns",
        *(hvd.synchronize(hvd.allreduce_async(own(n, 2), name=f"turn {n}")) for n in (1, 2)),
    )

sparse = torch.sparse_coo_tensor([[0, 1 + rank]], own(1, 2, 2), (4, 2))
keep("sparse", hvd.sparse_allreduce_async(sparse, "sparse", hvd.Average)().to_dense())

forgotten = own(7, 2)
hvd.allreduce_async_(forgotten, name="forgotten")
hvd.barrier()
keep("never waited for", forgotten)

# Only rank 0 waits before the next call, and it does so by polling.
polled = own(3, 2)
handle = hvd.allreduce_async_(polled, name="polled")
if rank == 0:
    while not hvd.poll(handle):
        pass
    keep("polled", polled)
hvd.barrier()
keep("between", hvd.allreduce(own(4, 2), name="between"), hvd.synchronize(handle))

if rank:
    keep("mixed", hvd.allreduce(x, name="mixed"))
else:
    keep("mixed", hvd.synchronize(hvd.allreduce_async(x, name="mixed")))

# The ranks reach these hooks in opposite orders.
weights, handles = {name: own(5, 2).requires_grad_() for name in "ab"}, {}
for name, each in weights.items():
    each.register_hook(lambda g, n=name: handles.update({n: hvd.allreduce_async(g, name=n)}))
first, second = (weights[name] for name in ("ab" if rank else "ba"))
((first * 2).exp() * second.sin()).sum().backward()
keep("hooks", *(hvd.synchronize(handles[name]) for name in "ab"))

loss = (weight * own(6, 2)).sum()
handle = hvd.allreduce_async(loss.detach(), name="loss")
early = None if rank else hvd.synchronize(handle)
loss.backward()
optimizer.step()
keep("around a step", weight.detach(), hvd.synchronize(handle) if rank else early)

try:
    hvd.synchronize(hvd.allreduce_async(torch.ones(1 + rank), name="unequal"))
except hvd.HorovodInternalError:
    results["unequal"] = "raised"

rest = hvd.add_process_set(range(1, size))
if rank:
    names = "cd" if rank % 2 else "dc"
    handles = {n: hvd.allreduce_async(x * ord(n), name=n, process_set=rest) for n in names}
    keep("in a set", *(hvd.synchronize(handles[name]) for name in "cd"))
keep("last", hvd.allreduce(x, name="last"))
save(rank, results)
