"""The parent's side of a Python source. One that is named runs in a child process, in `_work`.

An object that the API was given runs in the caller's process: a copy could differ from it.
"""

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from modelfix.core import faults
from modelfix.core.findings import Refusal
from modelfix.core.graph import Graph, Node, Origin, Value
from modelfix.core.interface import Place
from modelfix.core.memory import is_refused_allocation
from modelfix.core.python_source import PythonObject, PythonSource
from modelfix.validation.child import (
    CRASHED,
    Arrays,
    ChildError,
    Facts,
    require_budget,
    run_child,
    validation_name,
)
from modelfix.validation.references.python.calling import Caller
from modelfix.validation.references.python.errors import NOT_LOADED, OTHER_INTERFACE
from modelfix.validation.references.python.loading import imported
from modelfix.validation.references.reuse import last_loaded

Result = TypeVar("Result")
_SECONDS_BETWEEN_CHECKS = 0.2


@dataclass(frozen=True)
class Interface:
    """What a source is told: the export's inputs and outputs, and what the user stated.

    `inputs` has each input's type, as `tensor(float)`. `outputs` has each one's name and dtype.
    `chosen` are the names of `--output`, and `constants` the keywords of `--set`.
    """

    label: str
    inputs: Mapping[str, str]
    ranks: Mapping[str, int]
    outputs: Sequence[tuple[str, str | None]]
    chosen: Sequence[str]
    constants: Mapping[str, Any]


class PythonReference:
    """Runs the user's module or function. Its inner tensors are the steps of a `trace`."""

    def __init__(self, source: PythonSource, interface: Interface) -> None:
        self._source, self._interface = source, asdict(interface)

    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs` followed by `inner`."""
        fed = [place.origin.position for place in feeds[len(self._interface["inputs"]) :]]
        steps = [place.origin.position for place in inner]
        return self._run({"inner": steps, "fed": fed, "is_traced": False}, samples)

    def trace(self, inputs: Sequence[Node], sample: Arrays) -> tuple[Graph, list[Value | None]]:
        """Return the graph of the modules that a sample goes through, and the outputs in it.

        A plain function has no such graph, and raises `ChildError`.
        """
        facts = self._run({"inner": [], "fed": [], "is_traced": True}, [sample])[0]
        if "steps" not in facts:
            raise ChildError("a function has no layers to compare")
        nodes: list[Node] = []

        def value(number: int) -> Value:
            return Value(nodes[number] if number >= 0 else inputs[-1 - number])

        for position, (path, kind, remark, reads, size) in enumerate(facts["steps"]):
            # A table of positions reads no input's values, and yet it follows their sizes.
            values = [*map(value, reads)] or [*map(Value, inputs)]
            node = Node(kind, path, inputs=values, origin=Origin(position, path), shape=(size,))
            node.attributes["remark"] = remark
            nodes.append(node)
        ends = [None if number is None else value(number) for number in facts["ends"]]
        return Graph([*inputs, *nodes], [*filter(None, ends)]), ends

    @cached_property
    def _caller(self) -> Caller:
        assert isinstance(self._source, PythonObject)
        value = self._source.value
        return _within_budget(lambda: Caller(value, self._interface))

    def _run(self, job: Facts, samples: Sequence[Arrays]) -> tuple[Facts, list[Arrays]]:
        """Run a job. A failure that no other sample could mend raises `Refusal`."""
        source = self._source
        try:
            if isinstance(source, PythonObject):
                caller = self._caller
                with caller.for_inference():
                    return _within_budget(lambda: caller.run(job, [*samples]))
            name = [str(source.folder), source.module, source.attribute]
            model = {"name": name, "interface": self._interface, "validation": validation_name()}
            return run_child(_work, job | {"model": model}, samples, {})
        except ChildError as error:
            if error.kind == OTHER_INTERFACE:
                finding = faults.INTERFACE_MISMATCH.unfixed(str(error).replace(" | ", "\n"))
            elif error.kind == NOT_LOADED:
                message = f"--against {source} cannot be loaded, so nothing was compared\n{error}"
                finding = faults.CANNOT_COMPARE.unfixed(message)
            elif error.kind == CRASHED:
                finding = faults.CRASHED.unfixed(f"--against {source} crashed: {error}")
            elif isinstance(source, PythonObject) and is_refused_allocation(error):
                raise MemoryError(error) from None
            else:
                raise
            raise Refusal(finding) from None


def _within_budget(work: Callable[[], Result]) -> Result:
    """Return `work()`, computed in a thread that is interrupted if the budget runs out."""
    result: Future[Result] = Future()

    def compute() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=compute, daemon=True)
    thread.start()
    try:
        while thread.is_alive():
            require_budget()
            thread.join(_SECONDS_BETWEEN_CHECKS)
    finally:
        if thread.is_alive():
            # Left alone, it would go on taking memory. It ends at its next line of Python.
            interrupt = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(*interrupt)
    return result.result()


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Run one job in the child process, and return its facts and each sample's results."""
    caller = last_loaded(job["model"], [], _load)
    with caller.for_inference():
        return caller.run(job, samples)


def _load(model: Facts, sample: Arrays) -> Caller:
    folder, module, attribute = model["name"]
    return Caller(imported(Path(folder), module, attribute), model["interface"])
