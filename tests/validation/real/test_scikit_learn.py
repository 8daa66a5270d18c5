"""skl2onnx's exports, whose probabilities are a sequence of maps, and whose input may be a map."""

import numpy as np
import pytest

from tests.onnx_support import failure, gate, write
from tests.support import normal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_one_process")]
skl2onnx = pytest.importorskip("skl2onnx")
X = normal(200, 4)


@pytest.mark.parametrize("labels", [[3, 5, 7], ["cat", "dog", "emu"]])
def test_a_classifiers_labels_and_probabilities(labels):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(X, np.array(labels)[X[:, :3].argmax(1)])

    def answers(x):
        rows = [dict(zip(model.classes_, row, strict=True)) for row in model.predict_proba(x)]
        return model.predict(x), rows

    path = write(skl2onnx.to_onnx(model, X[:1]))
    assert gate(path, against=answers).verdict == "verified"
    model.intercept_[0] += 0.01
    assert "output_probability" in failure(gate(path, against=answers), "mismatch")


def test_a_pipeline_that_takes_a_map():
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    rows = [dict(zip("abcd", row, strict=True)) for row in X]
    model = make_pipeline(DictVectorizer(sparse=False), Ridge()).fit(rows, X @ [1, 2, 3, 4])
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    path = write(skl2onnx.convert_sklearn(model, initial_types=[("row", kind)]))

    def answer(row):
        return model.predict([row])[:, None]

    assert gate(path, against=answer).verdict == "verified"
    model[1].coef_[2] += 0.1
    failure(gate(path, against=answer), "mismatch")
