"""The table of lowerings. A lowering's signature is its operator's schema, with MXNet's defaults.

The first parameter is the `Builder`. The other positional parameters are the operator's inputs, and
the keyword-only ones its attributes. A lowering's docstring states only its limits, because
docs/operators.md prints it as such.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.graph import attributes

Ints = tuple[int, ...]
Floats = tuple[float, ...]
DType = Literal["float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool"]
Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor]])

# Attributes that tune speed, memory, placement or training, on any operator.
_HINT = re.compile(
    r"__.*__|workspace|cudnn_tune|cudnn_off|ctx|num_args|(.*_)?"
    r"(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage|profiler_scope)"
)
_PLAIN: dict[Any, Callable[[str], Any]] = {
    bool: attributes.boolean,
    int: attributes.integer,
    float: lambda text: float(text.removesuffix("L")),
    str: str,
}


class Layer(NamedTuple):
    """An operator in a subgraph. `lower` takes its inputs, and already has its `attributes`."""

    op: str
    input_count: int
    attributes: dict[str, Any]
    lower: Callable[..., Any]


@dataclass(frozen=True)
class Subgraph:
    """A graph within a node. Call it to lower it whole, or lower its `layers` one by one."""

    lower: Callable[[Sequence[Tensor]], list[Tensor]]
    layers: list[Layer]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.lower(inputs)


@dataclass(frozen=True)
class Lowering:
    """A function that turns one MXNet operator into ONNX nodes, with the options of `lowers`."""

    function: Callable[..., Tensor | Sequence[Tensor]]
    ignores: tuple[str, ...]
    decisive: bool

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        """The function's parameters after the builder."""
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def schema(self) -> dict[str, inspect.Parameter]:
        """The parameters that stand for MXNet attributes, by name."""
        keywords = (p for p in self.parameters if p.kind is p.KEYWORD_ONLY)
        return {p.name: p for p in keywords if p.name != "subgraphs"}

    def arguments(self, written: Mapping[str, str], input_count: int) -> dict[str, Any]:
        """Return a node's attributes, parsed into keyword arguments for the function.

        Raise `Unsupported`, naming every fault, if the attributes or the number of inputs do not
        fit.
        """
        faults, arguments = [], {}
        for key, text in written.items():
            if key in self.schema:
                try:
                    arguments[key] = _parse(self.schema[key].annotation, text)
                except ValueError:
                    faults.append(f"{key}={text} is not supported")
            elif key not in self.ignores and not _HINT.fullmatch(key):
                faults.append(f"the attribute {key} is unknown")
        for key, parameter in self.schema.items():
            if parameter.default is parameter.empty and key not in written:
                faults.append(f"the attribute {key} is missing")
        inputs = [p for p in self.parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        unlimited = any(p.kind is p.VAR_POSITIONAL for p in self.parameters)
        required = sum(p.default is p.empty for p in inputs)
        if unlimited:
            required = max(required, 1)
        if input_count < required or (input_count > len(inputs) and not unlimited):
            faults.append(f"it cannot take {input_count} inputs")
        if faults:
            raise Unsupported(", and ".join(faults))
        return arguments


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *ops: str, ignores: tuple[str, ...] = (), decisive: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as the lowering of each of `ops`.

    `ignores` are the attributes that have no effect at inference. An operator is `decisive` if it
    sorts, ranks or rounds, so that the last bit of an input can change its output by much.
    """

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(function, ignores, decisive)))
        return function

    return register


def _parse(annotation: Any, text: str) -> Any:
    """Return an attribute's text as a value of the annotated type, or raise `ValueError`."""
    kind, choices = get_origin(annotation), get_args(annotation)
    if kind in (Union, UnionType):
        if text.strip() == "None":
            return None
        return _parse(next(choice for choice in choices if choice is not NoneType), text)
    if kind is tuple:
        return tuple(_parse(choices[0], item) for item in attributes.items(text))
    if kind is Literal:
        value = _PLAIN[type(choices[0])](text)
        if value in choices:
            return value
    elif annotation in _PLAIN:
        return _PLAIN[annotation](text)
    elif text.strip() == "None":  # An attribute that is covered only when it is not set.
        return None
    raise ValueError(text)
