"""Lower one function's graph, and compare onnxruntime's results with TensorFlow's.

Nothing is written to disk and no process is started, so a case takes a few hundredths of a second.
"""

import itertools
from contextlib import nullcontext

import numpy as np
import onnx
import pytest

from modelfix.core.findings import Refusal
from modelfix.core.graph import Role, Value
from modelfix.core.interface import Feed, Fetch, Inference, Place
from modelfix.core.options import DEFAULT_OPSET, Options
from modelfix.export.sizes import Evaluation
from modelfix.formats.tensorflow.graph.calls import drop_control_edges, expanded, prune
from modelfix.formats.tensorflow.graph.frames import make_functional
from modelfix.formats.tensorflow.graph.nodes import dtype_name, partial_shape
from modelfix.formats.tensorflow.graph.protos import read_function, read_graph
from modelfix.formats.tensorflow.operators import lower, tracing
from modelfix.formats.tensorflow.prepare.records import drop_records
from tests.support import session
from tests.tensorflow_support import old_control_flow, tf, v1

# An export starts at this opset unless a case states one. The slow suite varies it.
LEAST_OPSET = DEFAULT_OPSET
_SHARES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-10}
_numbers = itertools.count()


def floats(*shape, dtype="float32", low=-3.0, high=3.0):
    """Random values. Each call gives others, and each run of the tests the same."""
    return np.asarray(np.random.default_rng(next(_numbers)).uniform(low, high, shape), dtype)


def ints(*shape, dtype="int32", low=-9, high=10):
    return np.asarray(np.random.default_rng(next(_numbers)).integers(low, high, shape), dtype)


def check(build, *arrays, free=None, share=None, opset=None, old=False, also=()):
    """Assert that the export of `build(*tensors)` gives what TensorFlow does. Return the model.

    It is exported twice: with fixed sizes, and with free ones. `free` has the axes that are free,
    for each input; by default all are, but for integer vectors, which may be shapes. `free=False`
    leaves that export out. `also` are more tuples of inputs, for the last export. `share` is the
    tolerance, as a share of the largest value. With `old`, control flow is TensorFlow 1's.
    """
    arrays = [np.asarray(each) for each in arrays]
    fixed = [[]] * len(arrays)
    if free is None:
        free = [[] if x.ndim == 1 and x.dtype.kind == "i" else range(x.ndim) for x in arrays]
    variants = [fixed, free] if free and any(free) else [fixed]
    for axes in variants:
        graph, inputs, outputs = _built(build, arrays, axes, old)
        with _recording_shapes() as claimed:
            lowered = _lowered(graph, inputs, outputs, opset)
        model = b"".join(lowered.files("model")["model.onnx"])
        onnx.checker.check_model(model, full_check=True)
        runtime = session(model)
        for given in [arrays, *(also if axes is variants[-1] else ())]:
            sample = [
                np.asarray(new, old.dtype if isinstance(new, list) else None)
                for new, old in zip(given, arrays, strict=True)
            ]
            want = _run_tensorflow(graph, dict(zip(inputs, sample, strict=True)), outputs)
            named = {f"x{n}": _as_text(np.asarray(x)) for n, x in enumerate(sample)}
            got = runtime.run(None, {each.name: named[each.name] for each in runtime.get_inputs()})
            for ours, theirs in zip(got, want, strict=True):
                _assert_close(ours, _as_text(np.asarray(theirs)), share)
            _assert_shapes(claimed[-1], named, got)
    return onnx.load_from_string(model)


def refused(build, *arrays, free=False, opset=None):
    """Return the messages with which the export of `build(*tensors)` is refused."""
    arrays = [np.asarray(each) for each in arrays]
    with pytest.raises(Refusal) as caught:
        _lowered(*_built(build, arrays, free or [[]] * len(arrays), old=False), opset)
    return "\n".join(finding.message for finding in caught.value.findings)


def operators(model):
    """Return the type of each node of an ONNX model, those in subgraphs included."""
    graphs = [model.graph]
    for graph in graphs:
        graphs += (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return [node.op_type for graph in graphs for node in graph.node]


def _built(build, arrays, free, old):
    with old_control_flow() if old else nullcontext(), tf.Graph().as_default() as graph:
        inputs = [
            v1.placeholder(
                tf.string if x.dtype.kind in "OSU" else x.dtype,
                [None if axis in axes else size for axis, size in enumerate(x.shape)],
                name=f"x{number}",
            )
            for number, (x, axes) in enumerate(zip(arrays, free, strict=True))
        ]
        results = tf.nest.flatten(build(*inputs), expand_composites=True)
        outputs = [tf.identity(y, name=f"y{number}") for number, y in enumerate(results)]
    return graph, inputs, outputs


def _lowered(tf_graph, inputs, outputs, opset):
    graph_def = tf_graph.as_graph_def()
    functions = {each.signature.name: read_function(each) for each in graph_def.library.function}
    graph, _ = expanded(read_graph(graph_def), functions)
    nodes = {node.name: node for node in graph.nodes}
    graph.outputs = [Value(nodes[y.op.name]) for y in outputs]
    feeds = []
    for x in inputs:
        node = nodes[x.op.name]
        node.role, node.dtype = Role.INPUT, dtype_name(x.dtype)
        node.shape = partial_shape(x.shape.as_proto())
        feeds.append(Feed(node.name, node, Place(node.origin), dtype=node.dtype))
    fetches = [Fetch(value.node.name, value, Place(value.node.origin)) for value in graph.outputs]
    prune(graph)
    make_functional(graph)
    drop_control_edges(graph)
    prune(graph)
    drop_records(graph)
    options = Options(opset=opset or LEAST_OPSET, asked_opset=opset)
    return lower(Inference(graph, feeds, fetches), options)


def _run_tensorflow(graph, feeds, outputs):
    config = v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=graph, config=config) as running:
        return running.run(outputs, feeds)


class _recording_shapes(list):
    """Collects the traces of an export, whose outputs have the shapes that the lowerings claim."""

    def __enter__(self):
        self._trace = trace = tracing.Tracer.trace
        tracing.Tracer.trace = lambda *given: self.append(trace(*given)) or self[-1]
        return self

    def __exit__(self, *_):
        tracing.Tracer.trace = self._trace


def _assert_shapes(trace, inputs, outputs):
    """Later lowerings rely on a tensor's symbolic shape, so it must be the real one."""
    space = trace.onnx.space
    atoms = {
        size.atom: actual
        for x in trace.onnx.main.inputs
        for size, actual in zip(x.shape, inputs[x.name].shape, strict=True)
        if not isinstance(size, int)
    }
    values = Evaluation(space, atoms.__getitem__)
    for tensor, array in zip(trace.outputs, outputs, strict=True):
        for size, actual in zip(tensor.shape, array.shape, strict=True):
            assert space.is_measured(size) or values.of(size)[0] == actual, "the claimed shape"


def _as_text(array):
    if array.dtype.kind not in "OSU":
        return array
    words = [each.decode() if isinstance(each, bytes) else str(each) for each in array.flat]
    return np.array(words, object).reshape(array.shape)


def _assert_close(ours, theirs, share):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind != "f":
        np.testing.assert_array_equal(ours, theirs)
        return
    share = _SHARES[theirs.dtype.name] if share is None else share
    scale = np.abs(theirs[np.abs(theirs) < np.float64(1e30)]).max(initial=0)
    np.testing.assert_allclose(ours, theirs, rtol=share, atol=share * float(scale))
