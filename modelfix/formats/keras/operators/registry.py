"""The table of lowerings. A lowering's signature is its layer's schema, with Keras 3's defaults.

The first parameter is the `Site`. The other positional parameters are the call's arguments, and the
keyword-only ones are the keys of the config and the call's keywords. A lowering's docstring states
only its limits, because docs/operators.md prints it as such.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from modelfix.export.sizes import Shape
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.graph.encoding import plain
from modelfix.formats.keras.graph.records import Layer

Ints = tuple[int, ...]
DataFormat = Literal["channels_last", "channels_first"] | None
# A name, or a layer or function as Keras serialises it.
Activation = str | dict[str, Any] | None
Function = TypeVar("Function", bound=Callable[..., Any])

# Keys that concern training, speed or the making of a layer, on any layer.
_HINT = re.compile(
    r"name|trainable|dtype|autocast|dynamic|seed|training|batch_(input_)?shape"
    r"|input_(dtype|dim|length|shape)|(.*_)?(initializer|regularizer|constraint|init)"
    r"|(recurrent_)?dropout|implementation|unit_forget_bias|use_cudnn|lora_(rank|alpha)"
    r"|quantization_config|mask|num_constants"
)


class Masked(NamedTuple):
    """A layer's output with its mask, which is false at the steps that later layers skip."""

    tensor: Any
    mask: Tensor | None = None


@dataclass(frozen=True)
class Sizes:
    """A vector of sizes, as `tf.shape` gives. It becomes a tensor only where one is needed."""

    sizes: Shape


@dataclass(frozen=True)
class Lowering:
    """A function that turns one layer into ONNX nodes, with the options of `lowers`."""

    function: Callable[..., Any]
    ignores: tuple[str, ...]
    keeps_mask: bool
    decisive: bool
    passes_to: Callable[..., Any] | None

    @cached_property
    def positional(self) -> list[str]:
        """The names of the call's arguments."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def schema(self) -> dict[str, inspect.Parameter]:
        """The keyword-only parameters, by name."""
        return {
            name: parameter
            for function in filter(None, (self.passes_to, self.function))
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    def keywords(self, layer: Layer, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a layer's config and a call's keywords, as the function's keyword arguments.

        Raise `Unsupported`, naming every fault, if they do not fit.
        """
        faults, keywords = [], {}
        for key, value in {**layer.config, **layer.legacy, **given}.items():
            if key in given and (key in self.schema or key in self.positional):
                keywords[key] = value
            elif key in self.schema:
                try:
                    keywords[key] = _converted(plain(value), self.schema[key].annotation)
                except (msgspec.ValidationError, TypeError, ValueError):
                    faults.append(f"{key}={value!r:.60} is not supported")
            elif key not in self.ignores and "*" not in self.ignores and not _HINT.fullmatch(key):
                faults.append(f"the key {key} is unknown")
        for key, parameter in self.schema.items():
            if parameter.default is parameter.empty and key not in {*layer.config, *given}:
                faults.append(f"the key {key} is missing")
        if faults:
            raise Unsupported(", and ".join(faults))
        return keywords


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *ops: str,
    ignores: tuple[str, ...] = (),
    keeps_mask: bool = False,
    decisive: bool = False,
    passes_to: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as the lowering of each of `ops`.

    `ignores` are the keys that have no effect at inference, or "*" for all. With `keeps_mask`, the
    output has the first argument's mask. An operation is `decisive` if it sorts, ranks or rounds.
    A function that hands its `**keywords` on to another one `passes_to` that.
    """

    def register(function: Function) -> Function:
        lowering = Lowering(function, ignores, keeps_mask, decisive, passes_to)
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return function

    return register


def ranks(template: str, numbers: str = "123") -> list[str]:
    """Return a class name for each rank: `Conv{}D` gives Conv1D, Conv2D and Conv3D."""
    return [template.format(number) for number in numbers]


def _converted(value: Any, annotation: Any) -> Any:
    if annotation is Any:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    return msgspec.convert(value, annotation, strict=False)
