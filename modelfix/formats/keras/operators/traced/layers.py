"""Decide which layers Keras traces, describe their calls to it, and lower the results."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Refusal
from modelfix.core.options import Options
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.graph.encoding import encoded
from modelfix.formats.keras.graph.records import OWN_FUNCTION, Layer, mapped
from modelfix.formats.keras.graph.roles import is_custom
from modelfix.formats.keras.operators.families import LOWERINGS
from modelfix.formats.keras.operators.families.arithmetic import as_tensor
from modelfix.formats.keras.operators.registry import Masked
from modelfix.formats.keras.operators.site import Site

if TYPE_CHECKING:
    from modelfix.formats.keras.operators.traced.graphs import TracedGraph

# A file chooses among these, so each only computes: none reads a file, or runs code from a config.
BUILT_IN = (
    *("ContrastLimitedAdaptiveHistogramEqualization", "Equalization", "HashedCrossing", "Hashing"),
    *("MelSpectrogram", "RandomCrop", "STFTSpectrogram", "TernaryDense", "TextVectorization"),
)
_OPERATIONS = re.compile(r"keras\.src\.ops\.(core|einops|image|linalg|math|nn|numpy)")
_TENSORFLOW_FUNCTIONS = re.compile(
    r"(compat\.v[12]\.)?((bitwise|image|linalg|math|nn|signal|strings)\.[a-z]\w*|argsort|as_string"
    r"|batch_to_space(_nd)?|boolean_mask|cast|clip_by_norm|concat|einsum|eye|fill|gather(_nd)?"
    r"|linspace|meshgrid|norm|one_hot|ones|pad|range|repeat|reshape|reverse_sequence|scatter_nd"
    r"|searchsorted|sequence_mask|size|slice|sort|space_to_batch(_nd)?|split|squeeze|stack"
    r"|strided_slice|tensor_scatter_nd_\w+|tile|where|zeros)"
)
_RECURRENT_WRAPPERS = ("Bidirectional", "RNN")
_HOLDS_BYTECODE = re.compile(r'"class_name": "(Lambda|__lambda__)"')
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "KERAS_BACKEND": "tensorflow"}
_INSTALL = 'Keras must trace it. Install the extra `keras`: pip install ".[keras]"'


def is_built_in(layer: Layer) -> bool:
    """Return whether a layer without a lowering is one of Keras's own that may be traced."""
    if layer.class_name == "TFOpLambda":
        return bool(_TENSORFLOW_FUNCTIONS.fullmatch(str(layer.config.get("function"))))
    if layer.is_operation:
        return layer.op not in LOWERINGS and bool(_OPERATIONS.fullmatch(layer.module or ""))
    return layer.class_name in BUILT_IN and layer.module in (None, "keras.layers")


def users_name(layer: Layer) -> str | None:
    """Return the name under which the user's module must define a layer, or None if it need not."""
    if layer.class_name in ("Lambda", "Merge"):
        return None if layer.body else str(layer.config.get("name"))
    return layer.class_name if is_custom(layer, 3) and not is_built_in(layer) else None


class KerasTracer(ExitStack):
    """Has the Keras of a `major` version trace calls. Its process ends with the context."""

    def __init__(self, major: int, options: Options) -> None:
        super().__init__()
        self._major, self._module, self._options = max(major, 2), options.custom_objects, options
        self._has_child = False
        self._graphs: dict[tuple[str, Layer | None], TracedGraph | Unsupported] = {}

    def covers(self, layer: Layer) -> bool:
        """Return whether a layer is to be traced. A wrapper of the user's RNN is traced whole."""
        parts = layer.with_inner() if layer.class_name in _RECURRENT_WRAPPERS else [layer]
        if names := [*filter(None, map(users_name, parts))]:
            return all(self._defined(name) for name in names)
        return not layer.body and is_built_in(layer)

    def call(self, site: Site, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Masked]:
        """Lower one call, whose tensors may be `Masked`, and return its outputs."""
        from modelfix.formats.keras.operators.traced.graphs import TracedGraph

        if "kept_state" in kwargs:
            raise Unsupported("a stateful RNN is exported only with a built-in cell")
        tensors: list[Tensor] = []

        def place(x: Tensor | None) -> int | None:
            if x is None:
                return None
            tensors.append(x)
            return len(tensors) - 1

        def described(each: Masked) -> dict[str, Any]:
            return {"tensor": place(as_tensor(site, each.tensor)), "its_mask": place(each.mask)}

        given = mapped([[*args], {**kwargs}], (Tensor, Masked), lambda x: described(_masked(x)))
        job = {"layer": self._described(site.layer), "call": given}
        job["inputs"] = [
            (x.dtype, [size if isinstance(size, int) else None for size in x.shape])
            for x in tensors
        ]
        weights = [weight for part in site.layer.with_inner() for weight in part.weights.values()]
        if folder := site.layer.stored_at:
            job["paths"] = [
                re.split(r"[/\\]", w.stored_key, maxsplit=folder.count("/"))[-1] for w in weights
            ]
        text = json.dumps(job, default=encoded)
        key = text, site.layer if weights else None
        if key not in self._graphs:
            try:
                facts, (arrays,) = self._in_child(json.loads(text), [[w.array() for w in weights]])
                self._graphs[key] = TracedGraph(facts, arrays)
            except Unsupported as error:
                self._graphs[key] = error
        if isinstance(graph := self._graphs[key], Unsupported):
            raise graph
        return graph.lowered(site, tensors)

    def _defined(self, name: str) -> str | None:
        """Return the user's name for an object. A registered name starts with a package."""
        return next((each for each in (name, name.rpartition(">")[2]) if each in self._names), None)

    @cached_property
    def _names(self) -> list[str]:
        if not self._module:
            return []
        try:
            names: list[str] = self._in_child({}, [])[0]["names"]
        except Unsupported as error:
            raise Refusal(WRONG_OPTION.unfixed(f"--custom-objects: {error}")) from None
        return names

    def _described(self, layer: Layer) -> dict[str, Any]:
        name = users_name(layer)
        if isinstance(layer.config.get("vocabulary"), str) and not name:
            raise Unsupported("its vocabulary is not in the file")
        config = layer.config
        if layer.class_name in ("Lambda", "Merge"):
            config = {key: config.get(key) for key in ("arguments", "dtype")}
        if _HOLDS_BYTECODE.search(json.dumps(config, default=encoded)):
            raise Unsupported("its config holds a Lambda, whose bytecode Keras would run")
        return {
            "class_name": "function" if layer.module == OWN_FUNCTION else layer.class_name,
            "module": layer.module if layer.is_operation else None,
            "users_name": name and self._defined(name),
            "config": config,
            "inner": {key: self._described(each) for key, each in layer.inner.items()},
        }

    def _in_child(self, job: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], Any]:
        from modelfix.formats.keras.operators.traced.child import work
        from modelfix.validation.child import ChildError, run_child, within_budget

        if not all(map(find_spec, ("tensorflow", "keras", "tf_keras"))):
            raise Unsupported(_INSTALL)
        if not self._has_child:
            self.enter_context(within_budget(self._options))
            self._has_child = True
        job |= {"major": self._major, "module": self._module and str(self._module.absolute())}
        try:
            return run_child(work, job, arrays, _ENVIRONMENT)
        except ChildError as error:
            raise Unsupported(str(error)) from None


def _masked(x: Tensor | Masked) -> Masked:
    return x if isinstance(x, Masked) else Masked(x)
