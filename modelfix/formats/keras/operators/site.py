"""What a lowering is given beside its arguments: the builder, and its layer's weights and parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from modelfix.export.arrays import Array, LazyWeight, array_of
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.operators.registry import Masked

_FLOATS = ("float16", "float32", "float64")


class Caller(Protocol):
    """The trace, as far as a lowering needs it."""

    onnx: Builder
    is_survey: bool
    # The tensor of each weight, so that all calls of a layer share one initializer.
    stored: dict[tuple[Layer, str, str], Tensor]

    def call(
        self, layer: Layer, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Masked]:
        """Lower one call, whose tensors are `Masked`, and return its outputs."""


@dataclass(frozen=True)
class OpenInput:
    """An input of the export whose shape the layer that reads it knows, such as an RNN's state."""

    of: Callable[[Shape, str], Tensor]


@dataclass(frozen=True)
class Site:
    """One call of a layer, while it is lowered."""

    caller: Caller
    layer: Layer
    name: str

    @property
    def onnx(self) -> Builder:
        return self.caller.onnx

    @property
    def rank(self) -> int:
        """The number in the layer's class name: 2 for Conv2DTranspose."""
        return int(next(filter(str.isdigit, self.layer.class_name)))

    @property
    def dtype(self) -> str | None:
        """The type that the layer computes in, if it states one. Mixed precision gives float32."""
        policy = self.layer.config.get("dtype")
        if isinstance(policy, dict):
            if "Quantized" in str(policy.get("class_name")):
                raise Unsupported("it is quantized: export the float model, and quantize the ONNX")
            policy = (policy.get("config") or {}).get("name")
        if policy == "bfloat16":
            raise Unsupported("bfloat16 is not exported: export the float32 model")
        if isinstance(policy, str) and policy.startswith("mixed_"):
            return "float32"
        return policy if policy in _FLOATS else None

    def floats(self, x: Tensor) -> Tensor:
        """Return a tensor in the type of the layer's weights, or else in that of the layer."""
        own = (weight.dtype for weight in self.layer.weights.values() if weight.dtype in _FLOATS)
        return x.cast(self.dtype or next(own, x.dtype if x.is_float else "float32"))

    def has(self, role: str) -> bool:
        return role in self.layer.weights

    def weight(self, role: str, shape: Sequence[Dim]) -> Tensor:
        """Return one of the layer's weights, which must have this shape."""
        if (key := (self.layer, role, "")) not in self.caller.stored:
            if not (weight := self.layer.weights.get(role)):
                raise Unsupported(f"it has no array {role}")
            if weight.dtype not in (*_FLOATS, "int32", "int64"):
                raise Unsupported(f"its {role} holds {weight.dtype}")
            name = f"{self.name}/{role}"
            self.caller.stored[key] = Tensor(
                self.onnx, weight.shape, weight.dtype, name, weight=weight
            )
        tensor = self.onnx.parameter(self.caller.stored[key], shape)
        if not tensor.is_float or self.dtype in (None, tensor.dtype):
            return tensor
        return self.rearranged(tensor, "cast", tensor.shape, lambda array: array, self.dtype)

    def optional(self, role: str, shape: Sequence[Dim]) -> Tensor | None:
        """Return a weight that the config may switch off, such as a bias."""
        return self.weight(role, shape) if self.has(role) else None

    def rearranged(
        self,
        tensor: Tensor,
        label: str,
        shape: Sequence[Dim],
        change: Callable[[Array], Array],
        dtype: str | None = None,
    ) -> Tensor:
        """Return a weight with `change` applied as it is written. `label` names the change."""
        dtype, weight = dtype or tensor.dtype, tensor.weight
        sizes = tuple(size for size in shape if isinstance(size, int))
        if not weight or len(sizes) < len(shape):  # It stands in for one of the wrong shape.
            return Tensor(self.onnx, tuple(shape), dtype)
        lazy = LazyWeight.of(sizes, dtype, lambda: change(array_of(weight)))
        changed = replace(tensor, shape=sizes, dtype=dtype, weight=lazy)
        return self.caller.stored.setdefault((self.layer, tensor.name, label), changed)

    def inner(self, key: str, *args: Any, **kwargs: Any) -> list[Masked]:
        """Call a layer that this one wraps. The keywords override that layer's config."""
        return self.caller.call(self.layer.inner[key], f"{self.name}/{key}", args, kwargs)
