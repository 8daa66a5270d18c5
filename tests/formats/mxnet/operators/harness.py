"""One-operator graphs, run by real MXNet and, once exported, by onnxruntime."""

import json
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest

from modelfix.core.input_request import InputRequest
from modelfix.core.options import Options
from modelfix.pipeline import Run
from modelfix.validation.references.mxnet.reference import SIZED_BY_DATA
from tests.real_mxnet import mx
from tests.support import assert_agree, nd, session


@dataclass(frozen=True)
class Input:
    """`draw` makes values for any shape. A `fixed` input is not tried at other sizes."""

    shape: tuple
    draw: object = lambda random, shape: random.standard_normal(shape)
    dtype: str = "float32"
    stored: bool = False
    fixed: bool = False

    def values(self, random, shape):
        return np.asarray(self.draw(random, shape)).astype(self.dtype)


def between(low, high, *shape, **more):
    return Input(shape, lambda random, shape: random.uniform(low, high, shape), **more)


def whole(low, high, *shape, **more):
    return Input(shape, lambda random, shape: random.integers(low, high + 1, shape), **more)


def weight(*shape):
    return Input(shape, stored=True)


def exactly(values, dtype="float32"):
    return Input(np.shape(values), lambda *_: values, dtype, fixed=True)


@dataclass
class Case:
    op: str
    inputs: list
    attributes: dict
    outputs: int = 1
    opsets: tuple = (17,)
    share: float = 1e-5
    names: list = field(init=False)

    def __post_init__(self):
        self.inputs = [each if isinstance(each, Input) else Input(each) for each in self.inputs]
        self.names = [f"in{number}" for number in range(len(self.inputs))]

    def __str__(self):
        shapes = ("x".join(map(str, each.shape)) for each in self.inputs)
        words = (self.op, *shapes, *(f"{key}={value}" for key, value in self.attributes.items()))
        return "-".join(words).replace(" ", "")

    def document(self, declared):
        nodes = [
            {
                "op": "null",
                "name": name,
                "inputs": [],
                "attrs": {"__shape__": str(each.shape)} if declared else {},
            }
            for name, each in zip(self.names, self.inputs, strict=True)
        ]
        count = len(nodes)
        attributes = {key: str(value) for key, value in self.attributes.items()}
        edges = [[number, 0, 0] for number in range(count)]
        nodes.append({"op": self.op, "name": "out", "attrs": attributes, "inputs": edges})
        heads = [[count, port, 0] for port in range(self.outputs)]
        version = {"mxnet_version": ["int", 10901]}
        return json.dumps(
            {"nodes": nodes, "arg_nodes": [*range(count)], "heads": heads, "attrs": version}
        )


def case(op, *inputs, _outputs=1, _opsets=(17,), _share=1e-5, **attributes):
    return Case(op, [*inputs], attributes, _outputs, _opsets, _share)


def grid(op, *inputs, **choices):
    """A case for each combination of the choices given as lists. `...` leaves an attribute out."""
    lists = {key: value if isinstance(value, list) else [value] for key, value in choices.items()}
    return [
        case(op, *inputs, **{key: v for key, v in zip(lists, values, strict=True) if v is not ...})
        for values in product(*lists.values())
    ]


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def in_mxnet(case, values):
    with mx.np_shape(case.op.startswith("_np")):
        symbol = mx.sym.load_json(case.document(declared=False))
        arrays = {name: nd(array) for name, array in values.items()}
        # In numpy mode, an executor does not follow sizes that the data decides.
        if mx.is_np_shape() and case.op.endswith(SIZED_BY_DATA):
            outputs = mx.nd.CachedOp(symbol)(*map(arrays.get, symbol.list_inputs()))
            return [each.asnumpy() for each in (outputs if case.outputs > 1 else [outputs])]
        states = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
        executor = symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=states)
        executor.forward()
        # Where the data decides a shape, the outputs from before the run are stale.
        return [output.asnumpy() for output in executor._get_outputs()]


def lowered(case, opset=17, free=False):
    """The run that exports the case, with its inputs' sizes fixed or all left free."""
    Path("op.json").write_text(case.document(declared=True))
    requests = tuple(
        InputRequest(
            name, (None,) * len(each.shape) if free and not each.fixed else each.shape, each.dtype
        )
        for name, each in zip(case.names, case.inputs, strict=True)
        if not each.stored
    )
    run = Run(Path("op.json"), Options(inputs=requests, opset=opset), lambda _: None)
    run.analyse()
    return run


def runnable(run):
    assert not run.blocked, run.findings
    model = b"".join(run.lowered.files("op")["op.onnx"])
    onnx.checker.check_model(model, full_check=True)
    return session(model)


def assert_matches_mxnet(case):
    """At the case's sizes; then with free sizes, at the two that modelfix would validate."""
    random, inputs = np.random.default_rng(0), dict(zip(case.names, case.inputs, strict=True))
    values = {name: each.values(random, each.shape) for name, each in inputs.items()}
    if weights := {name: nd(values[name]) for name, each in inputs.items() if each.stored}:
        mx.nd.save("op.params", weights)
    for opset, free in [*((opset, False) for opset in case.opsets), (case.opsets[0], True)]:
        run = lowered(case, opset, free)
        export = runnable(run)
        for sample in run.lowered.samples:
            fed = {x.feed.name: inputs[x.feed.name].values(random, x.shape) for x in sample}
            got = export.run(None, fed)
            assert_agree(got, in_mxnet(case, values | fed), case.share)
            for output, array in zip(export.get_outputs(), got, strict=True):
                sizes = zip(output.shape, array.shape, strict=True)
                assert all(said == real for said, real in sizes if isinstance(said, int))
