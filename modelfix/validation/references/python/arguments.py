"""Work out how an export's flat inputs become a function's arguments: by name, else by position."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

from modelfix.core.findings import listed
from modelfix.validation.references.python.errors import other_interface

# The argument in which Hugging Face's decoders take their cache, by the library's version.
_CACHES = ("past_key_values", "cache")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

# Makes one argument from some inputs, each under its name without the argument's.
Packer = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class Binding:
    """One way to call a function. `inputs` has the names of the inputs for each parameter.

    A parameter with one of the `packers` takes several inputs as a single value.
    """

    signature: Signature
    inputs: Mapping[str, Sequence[str]]
    packers: Mapping[str, Packer]

    def call(self, function: Any, values: Mapping[str, Any], constants: Mapping[str, Any]) -> Any:
        """Return the function's result for the inputs' `values`, and keywords that are fixed."""
        bound = self.signature.bind_partial()
        for name, inputs in self.inputs.items():
            kind, own = self.signature.parameters[name].kind, {n: values[n] for n in inputs}
            if kind is Parameter.VAR_KEYWORD:
                bound.arguments[name] = own
            elif kind is Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(own.values())
            elif name in self.packers:
                parts = {_suffix(each, name) or each: value for each, value in own.items()}
                bound.arguments[name] = self.packers[name](parts)
            else:
                (bound.arguments[name],) = own.values()
        return function(*bound.args, **bound.kwargs, **constants)

    def guesses(self) -> Iterator[str]:
        """Yield a line for each of several inputs that went to a parameter by its position."""
        for name, (first, *others) in self.inputs.items():
            is_single = not others and self.signature.parameters[name].kind in _POSITIONAL
            if is_single and len(self.inputs) > 1 and _plain(first) != name:
                yield f"took {first} for the argument {name}, by its position"


def signature_of(function: Any) -> Signature:
    """Return a function's signature. One that has none, as a built-in, takes `*args`."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return Signature([Parameter("args", Parameter.VAR_POSITIONAL)])


def bindings(signature: Signature, ranks: Mapping[str, int], fixed: Sequence[str]) -> list[Binding]:
    """Return the ways to pass the inputs, the likeliest first. Raise `ChildError` if there is none.

    `ranks` has each input's number of axes, in the export's order. `fixed` parameters take none.
    """
    parameters = [each for each in signature.parameters.values() if each.name not in fixed]
    names = {each.name for each in parameters if each.kind not in _VARIADIC}
    named = {_plain(name): [name] for name in reversed([*ranks]) if _plain(name) in names}
    spare = [name for name in ranks if [name] not in named.values()]
    free = [each for each in parameters if each.name not in named]
    required = [each.name for each in free if _is_required(each)]
    ways: list[tuple[dict[str, list[str]], Sequence[Packer]]] = [(_in_turn(spare, free), ())]
    groups = _groups(spare, [each.name for each in free], ranks)
    rest = [name for name in spare if not any(name in group for group in groups.values())]
    nested = groups | _in_turn(rest, [each for each in free if each.name not in groups])
    if groups:
        ways.insert(len(spare) <= len(required), (nested, (_cache, _dicts, _tuples)))
    elif spare:
        # This is no way out if a cache fails: `**kwargs` would take it, and ignore it.
        ways += [({each.name: spare}, ()) for each in free if each.kind is each.VAR_KEYWORD]
    if len(required) == 1 and len(spare) > 1 and not groups:
        groups = {required[0]: spare}
        ways.append((groups, (_tuples, _dicts)))
    found = [
        Binding(signature, named | way, packing)
        for way, packers in ways
        if sum(map(len, way.values())) == len(spare) and all(map(way.get, required))
        for packing in [dict.fromkeys(groups, each) for each in packers] or [{}]
    ]
    if found:
        return found
    lines = ["the export's inputs are not the source's"]
    if spare:
        lines.append(f"Only the export has: {listed(spare)}")
    if required:
        lines.append(f"Only the source has: {listed(required)}")
        lines.append("If tracing made one a constant, and that is meant, give its value with --set")
    raise other_interface(*lines)


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC


def _plain(name: str) -> str:
    """Return an input's name without the suffix that TorchScript or TensorFlow gives it."""
    return re.sub(r"(\.1|:0)$", "", name)


def _suffix(name: str, parameter: str) -> str:
    """Return what follows a parameter's name in an input's, as `0.key` in `past.0.key`, or ""."""
    return name[len(parameter) + 1 :] if name.startswith((f"{parameter}.", f"{parameter}_")) else ""


def _in_turn(inputs: Sequence[str], parameters: Sequence[Parameter]) -> dict[str, list[str]]:
    """Give the inputs to the parameters by position, for as long as both last."""
    left, way = list(inputs), {}
    for each in parameters:
        if left and each.kind in _POSITIONAL:
            way[each.name] = [left.pop(0)]
        elif left and each.kind is Parameter.VAR_POSITIONAL:
            way[each.name], left = left, []
    return way


def _groups(
    inputs: Sequence[str], parameters: Sequence[str], ranks: Mapping[str, int]
) -> dict[str, list[str]]:
    """Return the inputs that are parts of one parameter, as the exporters name such parts."""
    groups, caches = defaultdict(list), [each for each in _CACHES if each in parameters]
    for name in inputs:
        if owners := [each for each in parameters if _suffix(name, each)]:
            groups[max(owners, key=len)].append(name)
        elif caches and ranks[name] == 4:
            groups[caches[0]].append(name)
    return dict(groups)


def _nested(parts: dict[str, Any], keeps_keys: bool) -> Any:
    """Return tuples for the numbers that start the parts' names, around their values."""
    heads = {name: re.fullmatch(r"(\d+)(?:[._](.+))?", name) for name in parts}
    if not all(heads.values()):
        return parts if keeps_keys else tuple(parts.values())
    items: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for name, head in heads.items():
        assert head
        items[int(head[1])][head[2] or ""] = parts[name]
    ordered = (items[number] for number in sorted(items))
    return tuple(each[""] if "" in each else _nested(each, keeps_keys) for each in ordered)


def _dicts(parts: dict[str, Any]) -> Any:
    return _nested(parts, keeps_keys=True)


def _tuples(parts: dict[str, Any]) -> Any:
    return _nested(parts, keeps_keys=False)


def _cache(parts: dict[str, Any]) -> Any:
    """Return Hugging Face's cache for pairs of keys and values. Without that library, tuples."""
    tensors = [*parts.values()]
    if "transformers" not in sys.modules or len(tensors) % 2 or any(x.ndim != 4 for x in tensors):
        return _tuples({_suffix(name, _CACHES[0]) or name: x for name, x in parts.items()})
    values = [x for name, x in parts.items() if "value" in name]
    keys = [x for name, x in parts.items() if "value" not in name]
    if len(keys) != len(values):
        keys, values = tensors[::2], tensors[1::2]
    cache = sys.modules["transformers"].DynamicCache()
    for layer, (key, value) in enumerate(zip(keys, values, strict=True)):
        cache.update(key, value, layer)
    return cache
