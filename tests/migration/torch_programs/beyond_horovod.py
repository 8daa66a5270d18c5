"""What Horovod cannot run on a CPU, or leaves to timing. The answer is torch's on one process."""

import warnings
from unittest import mock

import horovod.torch as hvd
import torch
from record import normal, save

hvd.init()
rank, size = hvd.rank(), hvd.size()
got, want = {}, {}

batches = [torch.from_numpy(normal(each, 2 + each, 3, 2, 2)) for each in range(size)]
start = sum(map(len, batches[:rank]))


def normalise(layer, x, rows):
    x = x.clone().requires_grad_()
    y = layer(x)
    (y**3).sum().backward()
    return [y.detach()[rows], x.grad[rows], layer.running_mean, layer.running_var]


got["batch norm"] = normalise(hvd.SyncBatchNorm(3), batches[rank], slice(None))
own = slice(start, start + len(batches[rank]))
want["batch norm"] = normalise(torch.nn.BatchNorm2d(3), torch.cat(batches), own)


def train(ranks, wrap, synchronizes):
    """In the second step, the gradient of rank 1 overflows."""
    weight, unused = (torch.nn.Parameter(torch.ones(3)) for _ in range(2))
    optimizer = wrap(torch.optim.SGD([weight, unused], lr=0.1))
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for step in range(4):
        optimizer.zero_grad()
        scales = [1e38 if (step, each) == (1, 1) else 1 + each for each in ranks]
        scaler.scale(sum((weight**2).sum() * each for each in scales) / len(ranks)).backward()
        if synchronizes:
            optimizer.synchronize()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weight, 4)
        if synchronizes:
            with optimizer.skip_synchronize():
                scaler.step(optimizer)
        else:
            scaler.step(optimizer)
        scaler.update()
    return [weight.detach(), scaler.get_scale()]


for synchronizes in (True, False):
    name = f"scaler, synchronize={synchronizes}"
    got[name] = train([rank], hvd.DistributedOptimizer, synchronizes)
    want[name] = train(range(size), lambda optimizer: optimizer, False)

# The last layer fills the first bucket, which must leave before backward() reaches the input.
x = torch.ones(1, requires_grad=True)
model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1 << 18))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1))
with mock.patch("torch.distributed.all_reduce", wraps=torch.distributed.all_reduce) as spy:
    x.register_hook(lambda _: got.update({"sent early": spy.called}))
    model(x).sum().backward()
optimizer.step()
want["sent early"] = size > 1

got["has"] = [hvd.gloo_built(), hvd.gloo_enabled(), hvd.nccl_built(), hvd.cuda_built()]
want["has"] = [True, True, torch.distributed.is_nccl_available(), bool(torch.version.cuda)]
got["lacks"] = [hvd.mpi_built(), hvd.mpi_enabled(), hvd.mpi_threads_supported()]
got["lacks"] += [hvd.ccl_built(), hvd.ddl_built(), hvd.rocm_built()]
want["lacks"] = [False] * 5 + [bool(torch.version.hip)]

with warnings.catch_warnings(record=True) as caught:
    hvd.start_timeline("trace.json")
    hvd.stop_timeline()
got["warnings"], want["warnings"] = len(caught), 1

hvd.shutdown()
hvd.init()
got["started again"] = hvd.allreduce(torch.tensor(rank), op=hvd.Sum)
want["started again"] = sum(range(size))
save(rank, {"got": got, "want": want})
