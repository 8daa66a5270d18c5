"""Write the nodes that replace one node."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TypeProto, helper, numpy_helper

from modelfix.core.onnx_protos import sizes_of


class CannotConvert(Exception):
    """A node has no form at the opset that was asked for. The message says why."""


@dataclass(frozen=True)
class Context:
    """What is known of a node's inputs, by their names. New names start with `prefix`."""

    constant: Callable[[str], NDArray[Any] | None] = lambda name: None
    kind: Callable[[str], TypeProto] = lambda name: TypeProto()
    prefix: str = "part"
    numbers: Iterator[int] = field(default_factory=count)

    def rank(self, name: str) -> int | None:
        """Return an input's rank, or None if it is unknown."""
        sizes = sizes_of(self.kind(name))
        return None if sizes is None else len(sizes)

    def dtype(self, name: str) -> int:
        """Return an input's element type, or 0 if it is unknown."""
        return self.kind(name).tensor_type.elem_type


class Draft:
    """The `nodes` that replace `original`. The last one gets its outputs, in `finished`."""

    def __init__(self, original: NodeProto, context: Context) -> None:
        self.original, self.context = original, context
        self.nodes: list[NodeProto] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return its output's name. An attribute may be an `AttributeProto`."""
        name = f"{self.context.prefix}{next(self.context.numbers)}"
        node = helper.make_node(op, inputs, [name])
        while node.input and not node.input[-1]:
            node.input.pop()
        for key, value in attributes.items():
            is_message = isinstance(value, AttributeProto)
            node.attribute.append(value if is_message else helper.make_attribute(key, value))
            node.attribute[-1].name = key
        self.nodes.append(node)
        return name

    def constant(self, values: Any, dtype: str = "float32") -> str:
        """Append a Constant. The rule for types gives a float32 one the type of what it meets."""
        array = np.asarray(values, dtype)
        name = self.add("Constant", value=numpy_helper.from_array(array))
        self._constants[name] = array
        return name

    def known(self, name: str) -> NDArray[Any] | None:
        """Return the values of one of the new constants or of a constant input, or else None."""
        return self._constants[name] if name in self._constants else self.context.constant(name)

    def attributes(self, *left_out: str) -> dict[str, AttributeProto]:
        """Return the original's attributes by name, but for some."""
        return {each.name: each for each in self.original.attribute if each.name not in left_out}

    def value(self, name: str, default: Any = None) -> Any:
        """Return the value of one of the original's attributes."""
        if not (attribute := self.attributes().get(name)):
            return default
        if attribute.ref_attr_name:
            raise CannotConvert(f"its function's callers choose {name}")
        return helper.get_attribute_value(attribute)

    def finished(self) -> list[NodeProto]:
        """Return the nodes, the last of which now has the original's outputs."""
        self.nodes[-1].output[:] = self.original.output
        return self.nodes
