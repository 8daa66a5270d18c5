"""Record, through forward hooks, the tensors that pass between a module's parts in one call.

This imports torch, so it is loaded only for a source that is a module.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from modelfix.validation.references.python.modules import from_torch
from modelfix.validation.references.python.results import leaves_of

# A tensor that holds a larger magnitude is a mask, which exporters write in many ways.
_LARGEST_VALUE = 1e30


class Step(NamedTuple):
    """A tensor that the module at `path` computed. `remark` says where in it, for a report.

    `reads` has the earlier steps that it was computed from. Input number n is `-1 - n` there.
    """

    path: str
    kind: str
    remark: str
    reads: list[int]
    size: int


class Trace(TorchFunctionMode):
    """The `steps` of one call. `arrays` gets the values of those that are `wanted`, by number.

    The readers of a step that is `fed` get those values in place of the computed ones.
    """

    def __init__(self, root: Any, wanted: Collection[int], fed: Mapping[int, NDArray[Any]]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.arrays: dict[int, NDArray[Any]] = {}
        self._root, self._wanted, self._fed = root, wanted, fed
        self._running = [(type(root).__name__, type(root).__name__)]
        self._calls = Counter[str]()
        # For each tensor, the steps that it comes from. For a step's own, its number and version.
        self._reads: Any = WeakIdKeyDictionary()
        self._recorded: Any = WeakIdKeyDictionary()

    @contextmanager
    def recording(self, inputs: list[Any]) -> Iterator[None]:
        """Record a call that takes these inputs. The hooks are removed afterwards."""
        for number, value in enumerate(inputs):
            for tensor in _tensors(value):
                self._mark(tensor, -1 - number)
        with ExitStack() as hooks:
            for path, module in self._root.named_modules():
                if path and not isinstance(module, torch.jit.ScriptModule):
                    enter, leave = partial(self._enter, path), partial(self._leave, path)
                    hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(leave))
            with self:
                yield

    def step_of_output(self, value: Any) -> int | None:
        """Return the number of the step for one of the call's results, if it is a tensor."""
        if not isinstance(value, torch.Tensor):
            return None
        if not self._is_recorded(value):
            self._record(value, _own_code(self._root))
        return int(self._recorded[value][0])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Note which steps the result of each torch function comes from."""
        result = func(*args, **kwargs or {})
        reads = set().union(*(self._reads.get(each, ()) for each in _tensors((args, kwargs))))
        changed = args[0] if func is torch.Tensor.__setitem__ else result
        for tensor in _tensors(changed) if reads else ():
            if not self._is_recorded(tensor):
                self._reads[tensor] = reads
        return result

    def _enter(self, path: str, module: Any, args: Any, kwargs: Any) -> None:
        for tensor in _tensors((args, kwargs)):
            if tensor in self._reads and self._is_new(tensor):
                self._record(tensor, f", in its own code before {path}")
        self._calls[path] += 1
        self._running.append((path, type(module).__name__))

    def _leave(self, path: str, module: Any, args: Any, result: Any) -> None:
        again = f", in its call number {self._calls[path]}" if self._calls[path] > 1 else ""
        for tensor in _tensors(result):
            if self._is_new(tensor):
                self._record(tensor, _own_code(module) + again)
        self._running.pop()

    def _is_recorded(self, tensor: Any) -> bool:
        return tensor in self._recorded and self._recorded[tensor][1] == _version(tensor)

    def _is_new(self, tensor: Any) -> bool:
        """Return whether a tensor is no step yet, and has values that are worth comparing."""
        if self._is_recorded(tensor) or not tensor.is_floating_point() or not tensor.numel():
            return False
        return not tensor.is_nested and not bool((tensor.float() < -_LARGEST_VALUE).any())

    def _record(self, tensor: Any, remark: str) -> None:
        number = len(self.steps)
        reads = sorted(self._reads.get(tensor, ()))
        self.steps.append(Step(*self._running[-1], remark, reads, tensor.numel()))
        if number in self._wanted:
            self.arrays[number] = from_torch(tensor)
        if number in self._fed:
            tensor.copy_(torch.from_numpy(self._fed[number]))
        self._mark(tensor, number)

    def _mark(self, tensor: Any, number: int) -> None:
        self._reads[tensor], self._recorded[tensor] = {number}, (number, _version(tensor))


def _own_code(module: Any) -> str:
    return ", in its own code" if next(module.children(), None) is not None else ""


def _version(tensor: Any) -> int:
    """Return a number that grows whenever a tensor is changed in place."""
    return 0 if tensor.is_inference() else int(tensor._version)


def _tensors(value: Any) -> list[Any]:
    """Return the tensors in a value, but for those in a cache, which other layers made."""
    leaves = leaves_of(value)
    return [each for each in leaves if isinstance(each, torch.Tensor)]
