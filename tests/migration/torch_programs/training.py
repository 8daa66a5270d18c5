"""DistributedOptimizer, with each option and idiom that changes the numbers."""

import warnings

import horovod.torch as hvd
import torch
from record import normal, save
from torch import nn
from torch.utils.checkpoint import checkpoint

hvd.init()
rank, results = hvd.rank(), {}
warnings.simplefilter("ignore")


def network(width=3, middle=nn.Identity):
    model = nn.Sequential(nn.Linear(4, width), middle(width), nn.Tanh(), nn.Linear(width, 2))
    for seed, parameter in enumerate(model.parameters()):
        parameter.data.copy_(torch.from_numpy(normal(10 * rank + seed, *parameter.shape)) / width)
    return model


def loss_of(model, step):
    x = torch.from_numpy(normal(100 * rank + step, 4 + rank, 4))
    return ((model(x) - x[:, :2]) ** 2).mean()


def plain(model, optimizer, step):
    for part in range(optimizer.backward_passes_per_step):
        loss_of(model, 10 * step + part).backward()
    optimizer.step()


def train(name, run=plain, model=None, kind=torch.optim.SGD, **options):
    model = model or network()
    extra = {"momentum": 0.9} if kind is torch.optim.SGD else {}
    optimizer = kind(model.parameters(), lr=0.02 * (1 + rank), weight_decay=0.1, **extra)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    named = [(f"{name}.{key}", p) for key, p in model.named_parameters()]
    optimizer = hvd.DistributedOptimizer(optimizer, named, **options)
    hvd.broadcast_parameters(model.state_dict(), root_rank=1)
    hvd.broadcast_optimizer_state(optimizer, root_rank=1)
    for step in range(3):
        optimizer.zero_grad()
        run(model, optimizer, step)
        scheduler.step()
    results[name] = {key: value.flatten()[:12] for key, value in model.state_dict().items()}


def clipped(model, optimizer, step):
    loss_of(model, step).backward()
    optimizer.synchronize()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    with optimizer.skip_synchronize():
        optimizer.step()


def reduced_in_each_pass(model, optimizer, step):
    for part in range(2):
        loss_of(model, 10 * step + part).backward()
        optimizer.synchronize()
    optimizer.step()


def one_sided(model, optimizer, step):
    """The first parameter is used by one rank in turn, and a collective precedes the step."""
    loss = loss_of(model, step) + ((model.extra**2).sum() if step == rank else 0)
    loss.backward()
    hvd.allreduce(loss.detach(), name="loss")
    optimizer.step()


def one_rank_rests(model, optimizer, step):
    if step != rank:
        loss_of(model, step).backward()
    optimizer.step()


def two_losses(model, optimizer, step):
    loss_of(model, step).backward()
    (model.extra**2 * (1 + rank)).sum().backward()
    optimizer.step()


def gathers_features(model, optimizer, step):
    hidden = model[:3](torch.from_numpy(normal(100 * rank + step, 2 + rank, 4)))
    (model[3](hvd.allgather(hidden, name="features")) ** 2).mean().mul(1 + rank).backward()
    optimizer.step()


def recomputed(model, optimizer, step):
    loss_of(lambda x: checkpoint(model[3], model[:3](x), use_reentrant=True), step).backward()
    optimizer.step()


def changed_too_late(model, optimizer, step):
    """The gradients are on their way in compressed copies, so the change has no effect."""
    loss_of(model, step).backward()
    model[0].bias.grad.zero_()
    optimizer.step()


def replaced_too_late(model, optimizer, step):
    loss_of(model, step).backward()
    model[0].bias.grad = torch.full_like(model[0].bias, rank)
    optimizer.step()


def with_extra(model):
    model.extra = nn.Parameter(torch.ones(2))
    return model


train("plain")
train("sum", op=hvd.Sum)
train("largest", op=hvd.Max)
train("predivided", gradient_predivide_factor=4.0)
train("three passes", backward_passes_per_step=3)
train("clipped", clipped)
train("reduced in each pass", reduced_in_each_pass, op=hvd.Sum, backward_passes_per_step=2)
train("adamw", kind=torch.optim.AdamW)
train("groups", groups=2)
train("batch norm", model=network(middle=nn.BatchNorm1d))
train("several buckets", one_sided, with_extra(network(150_000)))
train("unused", model=with_extra(network()))
train("one-sided", one_sided, with_extra(network()))
train("one rank rests", one_rank_rests)
train("two losses", two_losses, with_extra(network()))
train("gathers features", gathers_features)
train("recomputed", recomputed)
train("changed too late", changed_too_late, compression=hvd.Compression.fp16)
train("replaced too late", replaced_too_late)

for dense in (False, True):
    table = nn.Embedding.from_pretrained(torch.from_numpy(normal(0, 6, 2)), False, sparse=True)
    optimizer = torch.optim.SparseAdam(list(table.parameters()), lr=0.1)
    optimizer = hvd.DistributedOptimizer(optimizer, sparse_as_dense=dense)
    hvd.broadcast_optimizer_state(optimizer, 0, table)
    for step in range(3):
        optimizer.zero_grad()
        (table(torch.tensor([step, 5, 5, 4][: 2 + rank])) ** 2 * (1 + rank)).sum().backward()
        optimizer.step()
    results[f"sparse, dense={dense}"] = [table.weight.detach(), table.weight.grad.is_sparse]

mixed = [nn.Parameter(torch.ones(2, dtype=t)) for t in (torch.half, torch.double, torch.float)]
optimizer = torch.optim.SGD(mixed, lr=0.5 + rank)
hvd.broadcast_optimizer_state(optimizer, 0)
optimizer = hvd.DistributedOptimizer(optimizer, compression=hvd.Compression.fp16)
(sum(p.float().sum() for p in mixed) * (1.0001 + rank)).backward()
optimizer.step()
results["mixed"] = [[p.detach().float(), str(p.grad.dtype)] for p in mixed]

named = [(name, nn.Parameter(torch.ones(2))) for name in ("a", "b", "idle")]
(_, a), (_, b), (_, idle) = named
order = named[::-1] if rank else named
optimizer = torch.optim.SGD([p for _, p in order], lr=0.1, weight_decay=0.5)
optimizer = hvd.DistributedOptimizer(optimizer, order)
optimizer._requires_update = set()
(a * (1 + rank) + b * 10).sum().backward()
for name, mistake in {"zero_grad": optimizer.zero_grad, "a pass": a.sum().backward}.items():
    try:
        mistake()
    except AssertionError:
        results[f"{name} too many"] = "raised"
optimizer.step()
results["matched by name"] = [b.detach(), idle.detach(), idle.grad, type(optimizer).__name__]
save(rank, results)
