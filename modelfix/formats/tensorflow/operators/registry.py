"""The table of lowerings. A lowering's signature is its operator's schema.

The first parameter is the `Builder`. The other positional ones are the operator's inputs, in the
order of TensorFlow's registry, and their annotations say what the lowering is given:

| annotation | the lowering gets |
|---|---|
| `Tensor`, a `Composite` class, a union of those, `Operand` | the value, if it is of that kind |
| `list[...]` of those | an input that is a list of tensors |
| `int`, `float`, `bool`, `bytes`, `Ints`, `Floats`, `Array` | the values of a constant |
| `Dim`, `Shape` | sizes that are not negative: numbers, symbolic, or read at run time |

The keyword-only parameters are the attributes. One that a node leaves out has TensorFlow's default,
and a `Literal` lists the values that are covered. Strings are decoded, types are named as
`Tensor.dtype` names them, and lists are tuples. The attributes that only repeat the types and the
number of the inputs need no parameter. Some names are no attributes: `op` is the operator's name,
`node` the node, and `subgraphs` its functions. `earlier` gives the value of a tensor before the
node, and `readers` the nodes that read a tensor.

An operator can have several lowerings. The first that takes the inputs, and does not return
`None`, is used. A docstring states only limits, because docs/operators.md prints it so.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, TypeVar, Union, get_args, get_origin

from modelfix.core.graph import Graph, Node, Value
from modelfix.export.arrays import Array
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.tensorflow.graph.library import definition, tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute, dtype_name, partial_shape
from modelfix.formats.tensorflow.operators.values import Complex, Operand, constant, dims

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Earlier = Callable[[Value], Operand]
Readers = Callable[[Value], list[Node]]
Argument = Operand | list[Operand]
Function = TypeVar("Function", bound=Callable[..., Any])

CONTEXT = ("op", "node", "subgraphs", "earlier", "readers")
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: value.decode(errors="replace"),
    "type": dtype_name,
    "shape": partial_shape,
    "tensor": lambda value: tensorflow().make_ndarray(value),
}


class Subgraph(Protocol):
    """A function of a loop or a branch. Calling it lowers it for these arguments."""

    @property
    def graph(self) -> Graph: ...

    def __call__(self, arguments: Sequence[Operand]) -> list[Operand]: ...

    def traced(self, arguments: Sequence[Operand]) -> dict[Node, list[Operand]]:
        """Lower it on trial, with no fault on record. Return the outputs of each lowered node."""


@dataclass(frozen=True, eq=False)
class Lowering:
    """A function that turns one TensorFlow operator into ONNX nodes, with `lowers`'s options."""

    function: Callable[..., Any]
    ignores: tuple[str, ...]
    decisive: int
    partwise: bool

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        """The parameters that stand for the operator's inputs."""
        parameters = list(inspect.signature(self.function, eval_str=True).parameters.values())
        return [p for p in parameters[1:] if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        """The parameters that stand for attributes, and those of `CONTEXT`, by name."""
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}

    @property
    def constant_inputs(self) -> list[str]:
        """The names of the inputs whose values must be known at export time."""
        pairs = zip(self.inputs, self._converters, strict=True)
        return [each.name for each, convert in pairs if convert not in (None, _dim, dims)]

    def attributes(self, node: Node) -> dict[str, Any]:
        """Return a node's attributes as keyword arguments. Raise `Unsupported` for all faults."""
        declared, implied = _declared(node.op)
        faults, arguments = [], dict[str, Any]()
        for key in node.attributes:
            is_known = key in declared and (key in self.keywords or key in implied)
            if not (is_known or key in self.ignores or key.startswith("_")):
                faults.append(f"the attribute {key} is unknown")
        for key, parameter in self.keywords.items():
            if key in declared and (value := attribute(node, key)) is not None:
                arguments[key] = value = _decoded(declared[key], value)
                is_choice = get_origin(parameter.annotation) is Literal
                if is_choice and value not in get_args(parameter.annotation):
                    faults.append(f"{key}={value} is not supported")
            elif key in ("op", "node"):
                arguments[key] = node.op if key == "op" else node
            elif parameter.default is parameter.empty and key not in CONTEXT:
                faults.append(f"the attribute {key} is missing")
        if faults:
            raise Unsupported(", and ".join(faults))
        return arguments

    def takes(self, arguments: Sequence[Argument]) -> bool:
        """Return whether the inputs are of the kinds that the annotations name."""
        return all(
            isinstance(each, kinds) or (self.partwise and isinstance(each, Complex))
            for kinds, argument in zip(self._kinds, arguments, strict=False)
            for each in (argument if isinstance(argument, list) else [argument])
        )

    def converted(self, arguments: Sequence[Argument]) -> Iterator[Any]:
        """Yield each input as its annotation asks. Raise `Unsupported` if it is not constant."""
        for parameter, convert, x in zip(self.inputs, self._converters, arguments, strict=False):
            if convert is None or not isinstance(x, Tensor):
                yield x
            elif convert in (_dim, dims):
                yield convert(x)
            elif (array := constant(x)) is not None:
                yield convert(array)
            else:
                raise Unsupported(f"its input {parameter.name} is known only at run time")

    @cached_property
    def _converters(self) -> list[Callable[[Any], Any] | None]:
        return [_CONVERTERS.get(_required(each.annotation)) for each in self.inputs]

    @cached_property
    def _kinds(self) -> list[Any]:
        kinds = (_required(each.annotation) for each in self.inputs)
        return [
            Tensor
            if kind in _CONVERTERS
            else get_args(kind)[0]
            if get_origin(kind) is list
            else kind
            for kind in kinds
        ]


LOWERINGS: dict[str, list[Lowering]] = {}


def lowers(
    *ops: str,
    ignores: tuple[str, ...] = (),
    decisive: int = 0,
    partwise: bool = False,
    first: bool = False,
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as a lowering of each of `ops`.

    `ignores` are the attributes that have no effect at inference. `decisive` is the number of
    leading inputs that the operator sorts, ranks, compares or rounds, so that their last bit can
    change its output by much. A `partwise` lowering is linear in its data, so it serves complex
    numbers part by part. With `first`, it is tried before the operator's other lowerings.
    """

    def register(function: Function) -> Function:
        lowering = Lowering(function, ignores, decisive, partwise)
        for op in ops:
            known = LOWERINGS.setdefault(op, [])
            known.insert(0 if first else len(known), lowering)
        return function

    return register


def grouped(node: Node, inputs: Sequence[Operand]) -> list[Argument]:
    """Return a node's inputs as its operator declares them, where some are lists of tensors."""
    arguments, start = list[Argument](), 0
    for number, types in _list_attributes(node.op):
        if number or types:
            count = attribute(node, number) if number else len(attribute(node, types) or ())
            arguments.append([*inputs[start : start + (count or 0)]])
            start += count or 0
        else:
            arguments += inputs[start : start + 1]
            start += 1
    if start != len(inputs):
        raise Misfit(f"it takes {start} inputs")
    return arguments


@cache
def _list_attributes(op: str) -> list[tuple[str, str]]:
    return [(each.number_attr, each.type_list_attr) for each in definition(op).input_arg]


@cache
def _declared(op: str) -> tuple[dict[str, str], set[str]]:
    """Return the type of each of an operator's attributes, and those that its inputs imply."""
    inputs = definition(op).input_arg
    implied = {key for x in inputs for key in (x.type_attr, x.number_attr, x.type_list_attr)}
    return {each.name: each.type for each in definition(op).attr}, implied


def implied_attributes(op: str) -> set[str]:
    """Return the attributes that only repeat the types and the number of an operator's inputs."""
    return _declared(op)[1]


def _decoded(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return tuple(_decoded(kind[5:-1], item) for item in value)
    return _DECODERS[kind](value) if kind in _DECODERS else value


def _required(annotation: Any) -> Any:
    """Return an annotation without its `| None`."""
    if get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation):
        return Union[tuple(each for each in get_args(annotation) if each is not NoneType)]  # noqa: UP007
    return annotation


def _one(array: Array) -> Any:
    if array.size != 1:
        raise Misfit("an input must be one value")
    return array.item()


def _dim(x: Tensor) -> Dim:
    x.onnx.equal(x.count, 1, "a size must be one value")
    return x.onnx.size_from(x)


_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys((int, float, bool, bytes), _one),
    **dict.fromkeys((Ints, Floats), lambda array: tuple(array.ravel().tolist())),
    Array: lambda array: array,
    Dim: _dim,
    Shape: dims,
}
