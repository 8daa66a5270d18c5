"""Adasum, which needs a power of 2 of ranks."""

import horovod.torch as hvd
import torch
from record import normal, save

hvd.init()
rank, results = hvd.rank(), {}
try:
    x = torch.from_numpy(normal(rank, 3, 4))
    results["tensor"] = hvd.allreduce(x, op=hvd.Adasum)
    results["zeros"] = hvd.allreduce(x * rank, op=hvd.Adasum)
    results["grouped"] = hvd.grouped_allreduce([x[0], x[1]], op=hvd.Adasum)
    for kind in (torch.optim.SGD, torch.optim.Adam):
        weights = [torch.nn.Parameter(torch.from_numpy(normal(n, 4))) for n in (7, 8, 9)]
        optimizer = kind(weights, lr=0.05, weight_decay=0.1)
        optimizer = hvd.DistributedOptimizer(optimizer, op=hvd.Adasum, backward_passes_per_step=2)
        for step in range(3):
            optimizer.zero_grad()
            for row in x[:2]:
                ((row * weights[0] + weights[1] - step) ** 2).sum().backward()
            optimizer.step()
        results[kind.__name__] = [each.detach() for each in weights]
except NotImplementedError:
    results = {"refused": True}
save(rank, results)
