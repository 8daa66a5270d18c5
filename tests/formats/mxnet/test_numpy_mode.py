"""Gluon blocks in numpy mode, whose nodes have the attributes that MXNet's own functions write."""

import pytest

from tests.real_mxnet import mx
from tests.support import assert_agree, normal, repair, run_onnx

# Each takes MXNet's numpy, its extensions, and a matrix of the shape (N, 6).
FORMULAS = {
    "stacks": lambda np, npx, x: np.dstack([np.vstack([x, x]), np.row_stack([x, -x])]),
    "columns": lambda np, npx, x: np.column_stack([x, np.append(x, -x, axis=1)]),
    "splits": lambda np, npx, x: np.hstack([*np.hsplit(x, [1, 4])][::-1]),
    "uneven": lambda np, npx, x: np.concatenate([*np.array_split(x, 4, axis=1)][::-1], axis=1),
    "depth": lambda np, npx, x: np.dsplit(x.reshape(-1, 3, 2), 2)[1],
    "norm": lambda np, npx, x: x / np.linalg.norm(x) + np.linalg.norm(x, "fro"),
    "norms": lambda np, npx, x: np.stack([np.linalg.norm(x, n, 1) for n in (1, 3, "inf", None)]),
    "matrix-norm": lambda np, npx, x: x * np.linalg.norm(x, 1, axis=(0, 1), keepdims=True),
    "angles": lambda np, npx, x: np.degrees(np.arctan2(x, 2)) + np.arctan2(1, x) + np.hypot(x, 3),
    "signs": lambda np, npx, x: np.copysign(np.ldexp(x, 2), np.radians(-x)),
    "mask": lambda np, npx, x: np._internal.boolean_mask(x, x.sum(axis=1) > 0).mean(axis=0),
    "nonzero": lambda np, npx, x: npx.nonzero(x > 0),
    "averages": lambda np, npx, x: np.average(x, 1) + np.average(x, 1, weights=np.exp(x)),
    "quantile": lambda np, npx, x: np.quantile(x, 0.5, axis=1) + np.std(x, axis=1),
    "truth": lambda np, npx, x: np.where(np.any(x > 1, axis=1, keepdims=True), x, 0.5),
    "numbers": lambda np, npx, x: np.where(x > 0, 1, -1) * np.around(x, 1),
    "window": lambda np, npx, x: np.dot(x * np.hanning(6), np.eye(6, k=1) + np.identity(6)),
    "pad": lambda np, npx, x: np.diff(np.pad(x, ((0, 0), (2, 1)), "reflect")),
    "diagonal": lambda np, npx, x: np.diag(np.inner(x, x)) + np.trace(np.outer(x, x)),
    "einsum": lambda np, npx, x: np.einsum("...i,...j", x, x),
    "turns": lambda np, npx, x: np.rot90(np.fliplr(np.nan_to_num(np.log(x)).clip(-9, 9))),
    "sorted": lambda np, npx, x: np.sort(x) + np.cumsum(x, 1) + np.vdot(x, x),
    "indexed": lambda np, npx, x: x[:, 1:5:2] + x[:, ::-3] + np.expand_dims(x[:, -1], 1),
}


class Network(mx.gluon.HybridBlock):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.dense = formula, mx.gluon.nn.Dense(6, in_units=4)

    def hybrid_forward(self, F, x):
        return self.formula(F.np, F.npx, self.dense(x))


@pytest.mark.parametrize("name", FORMULAS)
def test_gives_gluons_numbers_at_two_sizes(name):
    batches = [normal(5, 4), normal(7, 4)]
    with mx.np_shape(), mx.util.np_array():
        network = Network(FORMULAS[name])
        network.initialize(mx.init.Constant(mx.np.array(normal(6, 4))))
        network.hybridize()
        answers = [network(mx.np.array(data)).asnumpy() for data in batches]
        network.export("model")
    report = repair("model-symbol.json")
    assert report.exit_code == 0, report.findings
    for data, answer in zip(batches, answers, strict=True):
        assert_agree(run_onnx(report, data=data), [answer])
