import torch

from byteps.core import *

Compression = compression(lambda tensor, dtype: tensor.to(dtype or torch.float16))


def byteps_push_pull(tensor, average, name):
    assert tensor.is_contiguous() and not average
    return tensor, push(name, tensor.detach().numpy())


def synchronize(handle):
    tensor, pull = handle
    tensor.detach().numpy()[...] = pull()
    return tensor


def broadcast_parameters(params, root_rank):
    for name, tensor in sorted(params.items()):
        if rank() != root_rank:
            tensor.fill_(0)
        synchronize(byteps_push_pull(tensor, False, f"Parameter.{name}"))
