"""Ranks with unequal numbers of batches."""

import horovod.torch as hvd
import torch
from record import normal, save

hvd.init()
rank, size, results = hvd.rank(), hvd.size(), {}
torch.manual_seed(rank)
model = torch.nn.Linear(3, 2)
model.unused = torch.nn.Parameter(torch.ones(2))
for seed, parameter in enumerate(model.parameters()):
    parameter.data.copy_(torch.from_numpy(normal(seed, *parameter.shape)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())

for epoch in range(2):
    losses = []
    for step in range(1 + 2 * ((rank + epoch) % size)):
        optimizer.zero_grad()
        loss = (model(torch.from_numpy(normal(10 * rank + step, 4, 3))) ** 2).mean()
        loss.backward()
        losses.append(hvd.allreduce(loss.detach(), name="loss"))
        optimizer.step()
    last = hvd.join()
    results[f"epoch {epoch}"] = [losses, [p.detach().clone() for p in model.parameters()]]
    hvd.broadcast_parameters(model.state_dict(), (size - 1 - epoch) % size)
    hvd.barrier()
    results[f"last in epoch {epoch}"] = last

if rank:
    results["integers"] = hvd.allreduce(torch.tensor([7, -8]), name="integers")
    results["largest"] = hvd.allreduce(-torch.ones(2), name="largest", op=hvd.Max)
    try:
        hvd.allgather(torch.ones(1), name="gathered")
    except hvd.HorovodInternalError:
        results["gathered"] = "raised"
hvd.join()
results["afterwards"] = hvd.allgather(torch.tensor([rank]), name="afterwards")
save(rank, results)
