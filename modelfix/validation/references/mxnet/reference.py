"""The reference for MXNet models: real MXNet, running the original files in a child process.

`MXNetReference` is the parent's side, and `_work` runs in the child process.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from modelfix.core.interface import Place
from modelfix.validation.child import REJECTED, Arrays, ChildError, Facts, run_child
from modelfix.validation.references import NOT_INSTALLED
from modelfix.validation.references.keys import Renames, find_keys
from modelfix.validation.references.mxnet.edits import EditedSymbol
from modelfix.validation.references.mxnet.library import Handle, MXNet
from modelfix.validation.references.reuse import last_loaded

# MKLDNN and its fusions change results; MXNet's own kernels are the ones that define them.
ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    "MXNET_MKLDNN_ENABLED": "0",
    # Without this too, RNN is set up for MKLDNN and run without it, and returns garbage.
    "MXNET_USE_MKLDNN_RNN": "0",
}
# The fused and the quantized operators have no other kernels on a CPU.
NEEDS_MKLDNN = re.compile("^_sg_mkldnn|quantize|BatchNormWithReLU")
# A while_loop that ends early leaves rows unset. With this, glibc hands out memory full of zeros.
ZEROED_MEMORY = {"MALLOC_PERTURB_": "255", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
INSTALL = (
    "To compare with MXNet, install it: pip install --no-deps mxnet==1.9.1 "
    "(Linux or Intel macOS; any Python)"
)
# How the names of the operators end whose output's size the data decides.
SIZED_BY_DATA = ("_boolean_mask", "_nonzero", "_unique", "_bincount")
# The first bytes of an array that was saved under numpy's shape rules.
NUMPY_MODE_ARRAY = (0xF993FACA).to_bytes(4, "little")


@dataclass(frozen=True)
class MXNetReference:
    """Runs an original symbol JSON and its weights in MXNet.

    `cuts` are the names of the variables that the user said are fed. `operators` are the graph's.
    """

    graph: Path
    params: Path | None
    renames: Renames
    cuts: list[str]
    operators: set[str]

    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs` followed by `inner`.

        Raises `ChildError` if MXNet is not installed or cannot run the model.
        """
        package = find_spec("mxnet")
        folders = (package and package.submodule_search_locations) or []
        libraries = [path for folder in folders for path in sorted(Path(folder).glob("libmxnet.*"))]
        if not libraries:
            raise ChildError(INSTALL, NOT_INSTALLED)
        job = {
            "library": str(libraries[0]),
            "graph": str(self.graph),
            "params": self.params and str(self.params.absolute()),
            "renames": vars(self.renames),
            "cuts": self.cuts,
            "places": [feeds, outputs, inner],
        }
        environment = dict(ENVIRONMENT)
        if any(map(NEEDS_MKLDNN.search, self.operators)):
            environment |= {"MXNET_MKLDNN_ENABLED": "1", "MXNET_USE_MKLDNN_RNN": "1"}
        if {"_while_loop", "_foreach", "_cond"} & self.operators:
            environment |= ZEROED_MEMORY
        # The OpenBLAS in MXNet's wheel takes a newer CPU for a Pentium 4: four times slower.
        if "OPENBLAS_CORETYPE" not in os.environ and _runs_haswell_kernels():
            environment["OPENBLAS_CORETYPE"] = "Haswell"
        return run_child(_work, job, samples, environment)


@cache
def _runs_haswell_kernels() -> bool:
    """Return whether Linux says that the CPU has AVX2 and FMA."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            flags = next((line.split() for line in file if line.startswith("flags")), [])
    except OSError:
        return False
    return {"avx2", "fma"} <= {*flags}


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Run one job in the child process, and return its facts and each sample's results."""
    loaded = last_loaded(job, samples[0], _Loaded)
    try:
        results = [loaded.run(sample) for sample in samples]
    except ChildError as error:
        # MXNet looks for a kernel only as it runs, and has one error for that and for a bad value.
        if "not implemented" in str(error).lower():
            raise
        raise ChildError(str(error), REJECTED) from None
    edits = [*dict.fromkeys(loaded.edits)]
    return {"name": loaded.name, "edits": edits, "float16": loaded.is_half}, results


class _Loaded:
    """The edited symbol and its weights, loaded in MXNet.

    The `sample` shows what types and shapes the symbol is fed.
    """

    def __init__(self, job: Facts, sample: Arrays) -> None:
        try:
            mxnet = self._mxnet = MXNet(Path(job["library"]))
        except OSError as error:
            raise ChildError(f"{error}. Its library needs libquadmath and libgomp") from None
        self.name = f"MXNet {mxnet.version}"
        document = json.loads(Path(job["graph"]).read_bytes(), strict=False)
        edited = self._edited = EditedSymbol(document, *job["places"])
        self.edits = edited.edits
        renames = Renames(**job["renames"])
        arrays = _weights(mxnet, job["params"]) if job["params"] else {}
        stored = {renames.of_key(key): array for key, array in arrays.items()}
        mxnet.use_numpy_shapes(is_numpy := _is_numpy(document))
        operators = (node["op"] for node in edited.document["nodes"])
        self._needs_gluon = is_numpy and any(op.endswith(SIZED_BY_DATA) for op in operators)
        self._symbol = mxnet.symbol(json.dumps(edited.document, ensure_ascii=False))

        # A variable with a stored tensor is a weight, even if the export feeds it, unless the user
        # said that it is fed. None marks the sample's arrays that are ignored for this reason.
        self._fed = [
            None if renames.of_name(name) in stored and name not in job["cuts"] else name
            for name in edited.fed_names
        ]
        names = [*mxnet.arguments(self._symbol), *mxnet.states(self._symbol)]
        key_of = {n: renames.of_name(n) for n in names if n not in {*self._fed, *edited.labels}}
        keys = {key: key for key in key_of.values()}
        if not keys.keys() <= stored.keys():
            known = {name: x.shape for name, x in zip(self._fed, sample, strict=True) if name}
            shapes = mxnet.inferred_shapes(self._symbol, known)
            keys, edits = find_keys(
                {key: shapes[name] or None for name, key in key_of.items()},
                {key: mxnet.shape(array) for key, array in stored.items()},
            )
            self.edits += edits
        self._weights = {name: stored[keys[key]] for name, key in key_of.items()}

        halves = [name for name, array in self._weights.items() if mxnet.dtype(array) == "float16"]
        for name in halves:
            self._weights[name] = mxnet.array(mxnet.values(self._weights[name]).astype("float32"))
        self.is_half = edited.float16 or bool(halves) or any(x.dtype == "float16" for x in sample)
        if self.is_half:
            self.edits.append("ran float16 in float32")

    def run(self, sample: Arrays) -> Arrays:
        """Return the outputs for one sample. Labels are fed zeros."""
        mxnet, symbol = self._mxnet, self._symbol
        given = dict(self._weights)
        for name, values in zip(self._fed, sample, strict=True):
            if name:
                given[name] = mxnet.array(
                    values.astype("float32") if values.dtype == "float16" else values
                )
        if labels := self._edited.labels - given.keys():
            dtype = "float64" if "float64" in map(mxnet.dtype, given.values()) else "float32"
            shapes = mxnet.inferred_shapes(symbol, {n: mxnet.shape(x) for n, x in given.items()})
            given |= {name: mxnet.array(np.zeros(shapes[name], dtype)) for name in labels}
        arguments = [given[name] for name in mxnet.arguments(symbol)]
        try:
            if self._needs_gluon:
                return mxnet.call(symbol, given)
            return mxnet.forward(symbol, arguments, [given[name] for name in mxnet.states(symbol)])
        finally:
            for name in given.keys() - self._weights.keys():
                mxnet.free(given[name])


def _is_numpy(document: Facts) -> bool:
    """Return whether a symbol needs numpy's shape rules, by its own flag or by its operators."""
    stated = document.get("attrs", {}).get("is_np_shape", [0])[-1]
    return bool(stated) or any(node["op"].startswith("_np") for node in document["nodes"])


def _weights(mxnet: MXNet, path: str) -> dict[str, Handle]:
    """Return the arrays of a `.params` file by their keys, without `arg:` or `aux:`."""
    with Path(path).open("rb") as file:
        # MXNet loads a file only in the mode that wrote it, which its first array shows.
        mxnet.use_numpy_shapes(file.read(28)[24:] == NUMPY_MODE_ARRAY)
    named = mxnet.load(path).items()
    return {name[4:] if name[:4] in ("arg:", "aux:") else name: array for name, array in named}
