"""Call the user's module or function on samples, and return its answers as arrays."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import Arrays, ChildError, Facts
from modelfix.validation.containers import as_array, decoded, is_container
from modelfix.validation.references.python import modules
from modelfix.validation.references.python.arguments import Binding, bindings, signature_of
from modelfix.validation.references.python.errors import other_interface, raised
from modelfix.validation.references.python.loading import built
from modelfix.validation.references.python.results import Output, outputs_in


class Caller:
    """A source, and the way to call it. `interface` has the fields of `reference.Interface`."""

    def __init__(self, source: Any, interface: Facts) -> None:
        self._label, self._kinds = interface["label"], interface["inputs"]
        self._outputs = [Output(*each) for each in interface["outputs"]]
        self._chosen, self._constants = interface["chosen"], interface["constants"]
        self._function = built(source, self._kinds)
        self._module = modules.module_of(self._function)
        is_module = self._function is self._module
        signature = signature_of(self._function.forward if is_module else self._function)
        self._bindings = bindings(signature, interface["ranks"], [*self._constants])
        # The binding that worked, and whether it took tensors and not numpy's arrays.
        self._way: tuple[Binding, bool] | None = None
        self._edits: dict[str, None] = {}

    def for_inference(self) -> AbstractContextManager[None]:
        """Return the context in which `run` must be called. It undoes what the run changes."""
        return nullcontext() if self._module is None else modules.in_eval_mode(self._module)

    def run(self, job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's outputs followed by its `inner` steps.

        If the job `is_traced`, the facts have the last sample's `steps`, and those of its outputs.
        """
        facts: Facts = {}
        results = [self._answers(job, sample, facts) for sample in samples]
        torch, python = modules.loaded_torch(), ".".join(map(str, sys.version_info[:2]))
        runner = f"Python {python}" if self._module is None else f"torch {torch.__version__}"
        kinds = [] if self._module is None else modules.precisions_of(self._module)
        guesses = self._way[0].guesses() if self._way else ()
        facts |= {"name": f"{runner} running {self._label}", "edits": [*guesses, *self._edits]}
        return facts | {"float16": "float16" in kinds, "precisions": kinds}, results

    def _answers(self, job: Facts, sample: Arrays, facts: Facts) -> Arrays:
        given, trace = sample[: len(self._kinds)], None
        if self._module is not None and (job["is_traced"] or job["inner"]):
            from modelfix.validation.references.python.tracing import Trace

            fed = dict(zip(job["fed"], sample[len(given) :], strict=True))
            trace = Trace(self._module, job["inner"], fed)
        parts = outputs_in(self._result(given, trace), self._outputs, self._chosen)
        answers = [self._array(*pair) for pair in zip(parts, self._outputs, strict=True)]
        if trace is None:
            return answers
        facts |= {"ends": [*map(trace.step_of_output, parts)], "steps": trace.steps}
        if not trace.arrays.keys() >= {*job["inner"]}:
            raise ChildError("the source took another way than when it was traced")
        return [*answers, *(trace.arrays[number] for number in job["inner"])]

    def _result(self, sample: Arrays, trace: Any) -> Any:
        """Return the source's result, from the first way to call it that raises nothing."""
        errors = []
        for binding, takes_tensors in self._ways():
            try:
                values = [*map(_value, sample, self._kinds.values())]
                with ExitStack() as contexts:
                    if torch := modules.loaded_torch():
                        contexts.enter_context(torch.no_grad())
                    if takes_tensors:
                        values = [modules.to_torch(each, self._module) for each in values]
                    if trace is not None:
                        contexts.enter_context(trace.recording(values))
                    named = dict(zip(self._kinds, values, strict=True))
                    result = binding.call(self._function, named, self._constants)
            except (Exception, SystemExit) as error:
                errors.append(error)
            else:
                self._way = binding, takes_tensors
                return result
        # These two mostly mean that the arguments were not what the source expects.
        errors.sort(key=lambda error: isinstance(error, TypeError | AttributeError))
        raise raised(errors[0]) from None

    def _ways(self) -> Iterator[tuple[Binding, bool]]:
        if self._way:
            yield self._way
            return
        yield from product(self._bindings, [self._module is not None])
        # A plain function may wrap a module, and may import torch only once it is called.
        if self._module is None and modules.loaded_torch():
            yield from product(self._bindings, [True])

    def _array(self, part: Any, output: Output) -> NDArray[Any]:
        array = as_array(modules.from_torch(part))
        if array.dtype == object and all(isinstance(each, str) for each in array.flat):
            return array.astype(str)
        if array.dtype.kind not in "biufU":
            kind = type(part).__name__
            raise other_interface(f"the source's {output.name} is a {kind}, not an array")
        # numpy and Python widen numbers unasked. A tensor has the type that was meant.
        is_widened = array.dtype.itemsize == 8 and not hasattr(part, "detach")
        own = np.dtype(output.dtype or "float32")
        if is_widened and array.dtype.kind == own.kind == "f" and own != array.dtype:
            self._edits[f"read {output.name} as float32, not float64"] = None
            return array.astype("float32")
        if is_widened and own.kind in "iu" and array.dtype.kind == "i":
            return array.astype(own) if np.array_equal(array.astype(own), array) else array
        return array


def _value(array: NDArray[Any], kind: str) -> Any:
    """Return a copy of an input, which the source is free to change. float16 becomes float32."""
    if is_container(kind):
        return decoded(array, kind)
    return array.astype("float32" if array.dtype == "float16" else array.dtype)
