"""Run an export and its reference side by side, on their outputs or on inner tensors too."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from modelfix.core.graph import Graph
from modelfix.core.interface import Feed, Fetch, Place, Probe
from modelfix.core.results import Assumption
from modelfix.validation.child import Arrays, ChildError, Facts
from modelfix.validation.references import NO_SOURCE, IsCode, Reference, Repaired
from modelfix.validation.runtime import measure_export, run_export

Outcome = TypeVar("Outcome")
Result = tuple[Facts, list[Arrays]]


@dataclass(frozen=True)
class OnnxFile:
    """An ONNX file whose graph shows which samples are worth trying.

    `inputs` has the index of the feed for each of its inputs. `outputs` has the index of its
    output for each fetch.
    """

    path: Path
    label: Literal["source", "export"]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Trial:
    """An export and its reference, with all that is needed to run both on the same samples.

    The feeds are in the order of the export's inputs. `graph` is the source's. An export that
    `is_foreign` was not made by this run, so its inner tensors are not matched with the source's.
    It may also have inputs for constant feeds, whose names are the `open_constants`.
    """

    path: Path
    device: str
    reference: Reference | None
    feeds: Sequence[Feed]
    fetches: Sequence[Fetch]
    probes: Sequence[Probe]
    multiplications: int
    graph: Graph | None = None
    is_foreign: bool = False
    open_constants: frozenset[str] = frozenset()
    # What the reference was told without evidence, and so cannot contradict.
    assumptions: tuple[Assumption, ...] = ()
    # modelfix's own export of a foreign one's source. It guides the samples, and is no reference.
    lowered_source: OnnxFile | None = None
    # As in `Lowered`.
    imprecision: str = ""
    repaired: Repaired | None = None

    @property
    def onnx_files(self) -> list[OnnxFile]:
        """The source in ONNX form if there is one, and then the export."""
        inputs = tuple(place for place, feed in enumerate(self.feeds) if self.is_open(feed))
        export = OnnxFile(self.path, "export", inputs, tuple(range(len(self.fetches))))
        return [self.lowered_source, export] if self.lowered_source else [export]

    @property
    def needs_pairing(self) -> bool:
        """Whether the exporter has not said which of its layers is which of the source."""
        return self.is_foreign or all(probe.decisive for probe in self.probes)

    def traced(self, sample: Arrays) -> "Trial":
        """Return the trial with the graph of a source that is code, as it runs on this sample."""
        if self.graph or not isinstance(self.reference, IsCode):
            return self
        graph, ends = self.reference.trace([feed.node for feed in self.feeds], sample)
        pairs = zip(self.fetches, ends, strict=True)
        fetches = [replace(fetch, value=end or fetch.value) for fetch, end in pairs]
        return replace(self, graph=graph, fetches=fetches)

    def is_open(self, feed: Feed) -> bool:
        """Return whether the export has an input for this feed."""
        return feed.constant is None or feed.name in self.open_constants

    def open_inputs(self, sample: Arrays) -> Arrays:
        """Return the arrays of a sample for which the export has inputs."""
        return [x for x, feed in zip(sample, self.feeds, strict=True) if self.is_open(feed)]

    def export(self, samples: Sequence[Arrays], probes: Sequence[Probe] = ()) -> Result:
        """Return the export's facts, and each sample's outputs followed by the `probes`."""
        return self.export_at(samples, [probe.onnx_name for probe in probes])

    def export_at(self, samples: Sequence[Arrays], names: Sequence[str]) -> Result:
        """Return the same as `export`, for inner tensors that are given by their ONNX names."""
        return run_export(self.path, self.device, [*map(self.open_inputs, samples)], names)

    def measure(self, sample: Arrays) -> dict[str, int]:
        """Return the number of values in each tensor that the export computes from a sample."""
        return measure_export(self.path, self.open_inputs(sample))

    def source(
        self, samples: Sequence[Arrays], probes: Sequence[Probe] = (), fed: bool = False
    ) -> Result:
        """Return the source's facts, and each sample's outputs followed by the `probes`.

        If the probes are `fed`, each sample ends with the values that their readers get.
        """
        return self.source_at(samples, [probe.place for probe in probes], fed)

    def source_at(self, samples: Sequence[Arrays], inner: list[Place], fed: bool = False) -> Result:
        """Return the same as `source`, for inner tensors that are given by their places."""
        if not self.reference:
            raise ChildError("there is no source", NO_SOURCE)
        feeds = [feed.place for feed in self.feeds]
        if fed:
            feeds += inner
        return self.reference.run(feeds, [fetch.place for fetch in self.fetches], samples, inner)

    def both(
        self, samples: Sequence[Arrays], probes: Sequence[Probe] = ()
    ) -> tuple[Future[Result], Future[Result]]:
        """Run the export and the source at the same time, and return their finished futures."""
        return side_by_side(
            lambda: self.export(samples, probes), lambda: self.source(samples, probes)
        )


def side_by_side(
    export: Callable[[], Outcome], source: Callable[[], Outcome]
) -> tuple[Future[Outcome], Future[Outcome]]:
    """Call both functions at the same time, and return their futures once both are done."""
    pool = ThreadPoolExecutor(2)
    ours, theirs = (pool.submit(copy_context().run, each) for each in (export, source))
    # After Ctrl-C nothing may wait for the children: `within_budget` ends them.
    pool.shutdown(wait=False)
    wait([ours, theirs])
    return ours, theirs
