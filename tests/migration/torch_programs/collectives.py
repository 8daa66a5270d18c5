"""Every blocking collective: plain, in place and grouped, and its gradient."""

import horovod.torch as hvd
import torch
from record import normal, save

hvd.init()
hvd.init()
rank, size, results = hvd.rank(), hvd.size(), {}
results["place"] = [rank, size, hvd.local_rank(), hvd.local_size(), hvd.is_initialized()]
results["hosts"] = [hvd.cross_rank(), hvd.cross_size(), hvd.mpi_ops.is_homogeneous()]


def own(seed, *shape):
    return torch.from_numpy(normal(10 * seed + rank, *shape))


def keep(name, *tensors):
    results[name] = [[each.detach().clone(), list(each.shape), str(each.dtype)] for each in tensors]


def with_gradient(name, function, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    outputs = function(*inputs)
    outputs = [outputs] if torch.is_tensor(outputs) else outputs
    sum((y * own(9, *y.shape)).sum() for y in outputs if y.is_floating_point()).backward()
    keep(name, *outputs, *inputs, *(each.grad for each in inputs))


def raises(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except ValueError:
        return True
    return False


x, rows, scaled = own(1, 2, 3), own(2, 1 + 2 * rank, 2), {"prescale_factor": 0.5}
scaled["postscale_factor"] = 3.0
ops = {"average": hvd.Average, "sum": hvd.Sum, "min": hvd.Min, "max": hvd.Max}
for name, op in {**ops, "product": hvd.Product}.items():
    with_gradient(name, lambda x, op=op: hvd.allreduce(x, op=op), x)
with_gradient("scaled", lambda x: hvd.allreduce(x, average=False, **scaled), x)
with_gradient("scalar", hvd.allreduce, torch.tensor(1.0 + rank))
with_gradient("grouped", lambda *each: hvd.grouped_allreduce(each, op=hvd.Sum), x, own(3, 4))
keep("half", hvd.allreduce(torch.tensor([1.0001, 64.01]) * 3, compression=hvd.Compression.fp16))
keep("not compressed", hvd.allreduce(x, compression=hvd.Compression.none))


class Rounding(hvd.compression.Compressor):
    @staticmethod
    def compress(tensor):
        return (tensor * 8).int(), 8.0

    @staticmethod
    def decompress(tensor, ctx):
        return tensor / ctx


for kind in (Rounding, hvd.compression.NoneCompressor, hvd.compression.FP16Compressor):
    keep(kind.__name__, hvd.mpi_ops.allreduce(x.mul(16).round() / 16, None, None, kind, hvd.Sum))
for dtype in (torch.int32, torch.int64, torch.float64):
    whole = torch.tensor([1, 4, 9]).to(dtype) * (1 + rank * rank) % 23
    keep(str(dtype), hvd.allreduce(whole), hvd.allgather(whole), hvd.broadcast(whole, 1))
for dtype in (torch.uint8, torch.int8, torch.int16):
    small = torch.tensor([1, 4 + rank]).to(dtype)
    keep(str(dtype), hvd.allgather(small), hvd.broadcast(small, 1))
keep("negative", hvd.allreduce(torch.tensor([-1, -7]) - rank * rank))
keep("empty", hvd.allreduce(torch.zeros(0, 2)), hvd.allgather(torch.zeros(0, 2)))
results["refused"] = [
    raises(hvd.allreduce_, x[:, 0]),
    raises(hvd.allreduce, x, average=True, op=hvd.Sum),
]

buffer = own(4, 6)
results["is its input"] = hvd.allreduce_(buffer[:4]).data_ptr() == buffer.data_ptr()
weight, pair = torch.nn.Parameter(own(5, 2)), [own(6, 2), own(7, 3)]
hvd.broadcast_(weight, size - 1)
hvd.grouped_allreduce_(pair, op=hvd.Max)
keep("in place", buffer, weight, *pair)

with_gradient("allgather", hvd.allgather, rows)
with_gradient("grouped allgather", lambda *each: hvd.grouped_allgather(each), rows, x)
keep("one rank has no rows", hvd.allgather(rows[:rank]))
with_gradient("broadcast", lambda x: hvd.broadcast(x, 1), x)

splits = [(rank + other) % 3 for other in range(size)]
with_gradient("alltoall", hvd.alltoall, own(8, 2 * size, 2))
with_gradient("uneven alltoall", lambda x: hvd.alltoall(x, splits), own(8, sum(splits), 2))
for name in ("average", "sum"):
    options = {"op": ops[name], **scaled}
    with_gradient(f"scatter {name}", lambda x, o=options: hvd.reducescatter(x, **o), own(3, 5, 2))
with_gradient(
    "grouped scatter", lambda *each: hvd.grouped_reducescatter(each), own(3, 7), own(4, 3)
)

results["objects"] = [hvd.broadcast_object({"from": rank}, 1), hvd.allgather_object("x" * rank)]
hvd.barrier()
save(rank, results)
