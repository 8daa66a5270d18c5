"""Run a `torch.nn.Module` for inference, and leave it as it was."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray


def loaded_torch() -> Any:
    """Return torch if the user's code has imported it, and otherwise None."""
    return sys.modules.get("torch")


def module_of(source: Any) -> Any:
    """Return the module that a source is, or is a method or a partial of. Otherwise None."""
    torch = loaded_torch()
    owners = (getattr(source, name, None) for name in ("__self__", "func"))
    return next((x for x in (source, *owners) if torch and isinstance(x, torch.nn.Module)), None)


@contextmanager
def in_eval_mode(module: Any) -> Iterator[None]:
    """Put a module in eval mode. At the end, restore its modes, attributes and buffers."""
    modes = [(each, each.training) for each in module.modules()]
    with ExitStack() as restoring:
        if any(was_training for _, was_training in modes):
            with suppress(NotImplementedError):  # An exported program has no modes.
                module.eval()
            restoring.callback(_restore_modes, modes)
        for each, _ in modes:
            # A scripted module keeps its buffers in a wrapper, and cannot gain any.
            for table in (t for t in (vars(each), each._buffers) if isinstance(t, dict)):
                restoring.callback(_restore_table, table, dict(table))
        for buffer in (each for each in module.buffers() if not each.is_sparse):
            restoring.callback(_restore_values, buffer, buffer.detach().clone())
        yield


def precisions_of(module: Any) -> list[str]:
    """Return those of "float16", "bfloat16" and "quantized" that a module's weights have."""
    found = {str(each.dtype).removeprefix("torch.") for each in module.parameters()}
    homes = {type(each).__module__ for each in module.modules()}
    if any(home.startswith("torch.ao.") for home in homes):
        found.add("quantized")
    return sorted(found & {"float16", "bfloat16", "quantized"})


def to_torch(value: Any, module: Any) -> Any:
    """Return an input as tensors, on the device of a module's weights and in their precision."""
    torch = loaded_torch()
    if isinstance(value, list):
        return [to_torch(each, module) for each in value]
    if not isinstance(value, np.ndarray) or value.dtype.kind in "UO":
        return value
    tensor = torch.from_numpy(value)
    weights = [] if module is None else [*module.parameters()]
    types = {each.dtype for each in weights if each.is_floating_point()}
    if tensor.dtype == torch.float32 and types in ({torch.float16}, {torch.bfloat16}):
        tensor = tensor.to(*types)
    return tensor.to(weights[0].device) if weights else tensor


def from_torch(value: Any) -> Any:
    """Return a result with a copy, in numpy, of each tensor in it."""
    torch = loaded_torch()
    if isinstance(value, Mapping):
        return {key: from_torch(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(from_torch, value)]
    if not torch or not isinstance(value, torch.Tensor):
        return value
    tensor = value.dequantize() if value.is_quantized else value.to_dense()
    array: NDArray[Any] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(
        force=True
    )
    return array.copy()


def _restore_modes(modes: list[tuple[Any, bool]]) -> None:
    # `train` reaches all that is below a module, and parents come before their children.
    for module, was_training in modes:
        if module.training != was_training:
            module.train(was_training)


def _restore_table(table: dict[str, Any], before: dict[str, Any]) -> None:
    table.update(before)
    for key in table.keys() - before.keys():
        del table[key]


def _restore_values(buffer: Any, before: Any) -> None:
    if buffer.shape != before.shape:
        buffer.data = before
    elif not buffer.equal(before):
        buffer.data.copy_(before)
