"""Sparse gradients, mixed types, and the optimizer's attributes that programs read and set."""

import horovod.torch as hvd
import torch
from record import normal, save
from torch import nn

hvd.init()
rank, results = hvd.rank(), {}


def parameter(seed, *shape, dtype=torch.float32):
    return nn.Parameter(torch.from_numpy(normal(seed, *shape)).to(dtype))


def embed(kind, rate, **options):
    table = nn.Embedding(6, 2, sparse=True)
    table.weight = parameter(rank, 6, 2)
    optimizer = kind(list(table.parameters()), lr=rate)
    optimizer = hvd.DistributedOptimizer(optimizer, table.named_parameters(), **options)
    hvd.broadcast_parameters(table.state_dict(), 0)
    hvd.broadcast_optimizer_state(optimizer, 0, table)
    for step in range(3):
        optimizer.zero_grad()
        (table(torch.tensor([step, 5, 5][: 2 + rank])) ** 2 * (1 + rank)).sum().backward()
        optimizer.step()
    return [table.weight.detach(), table.weight.grad.is_sparse]


for dense in (False, True):
    results[f"sgd, dense={dense}"] = embed(torch.optim.SGD, 0.1, sparse_as_dense=dense)
    results[f"sum, dense={dense}"] = embed(torch.optim.SGD, 0.05, sparse_as_dense=dense, op=hvd.Sum)
    results[f"adam, dense={dense}"] = embed(torch.optim.SparseAdam, 0.1, sparse_as_dense=dense)

mixed = [nn.Parameter(torch.ones(2, dtype=t)) for t in (torch.half, torch.double, torch.float)]
optimizer = torch.optim.SGD(mixed, lr=0.5)
optimizer = hvd.DistributedOptimizer(optimizer, compression=hvd.Compression.fp16)
(sum(p.float().sum() for p in mixed) * (1 + rank)).backward()
optimizer.step()
results["mixed"] = [[p.detach().float(), str(p.grad.dtype)] for p in mixed]
results["default names"] = [optimizer._parameter_names[p] for p in mixed]

used, idle, one_sided = (parameter(seed, 2) for seed in range(3))
named = [("used", used), ("idle", idle), ("one-sided", one_sided)]
optimizer = torch.optim.SGD([used, idle, one_sided], lr=0.1, weight_decay=0.5)
optimizer = hvd.DistributedOptimizer(optimizer, named)
results["at the start"] = [
    [optimizer._parameter_names[p] for _, p in named],
    [len(optimizer._requires_update), used.grad is None, type(optimizer).__name__],
    [optimizer.op == hvd.Average, optimizer.backward_passes_per_step, optimizer.sparse_as_dense],
]
optimizer._requires_update = {one_sided}
states = results["states"] = []
for _ in range(3):
    optimizer.zero_grad()
    (used**2 + one_sided**2 if rank else used**3).sum().backward()
    states.append([optimizer._synchronized, used in optimizer._handles])
    optimizer.synchronize()
    states.append([optimizer._synchronized, len(optimizer._handles)])
    with optimizer.skip_synchronize():
        optimizer.step()
results["opted out"] = [p.detach().clone() for _, p in named]

optimizer.zero_grad()
optimizer.set_backward_passes_per_step(2)
optimizer.op = hvd.Sum
(used * (1 + rank)).sum().backward()
results["delay"] = optimizer._allreduce_delay[used]
try:
    optimizer.zero_grad()
except AssertionError:
    results["zero_grad too early"] = "raised"
optimizer.step()
results["after one pass of two"] = used.detach().clone()

for name, options in {
    "unnamed": {"named_parameters": named[:1]},
    "predivided sum": {"op": hvd.Sum, "gradient_predivide_factor": 2.0},
}.items():
    try:
        hvd.DistributedOptimizer(torch.optim.SGD([used, idle], lr=0.1), **options)
    except ValueError:
        results[name] = "raised"

weight = parameter(0, 3)
optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=1.0), op=hvd.Max)
(weight * torch.from_numpy(normal(3 + rank, 3))).sum().backward()
optimizer.step()
results["largest"] = weight.detach()

save(rank, results)
