import shutil
from pathlib import Path

import pytest

from tests.real_mxnet import mx
from tests.support import mlp, refusal, repair, save


@pytest.fixture
def weights():
    save(mlp(), data=(2, 4))
    return Path("model-0000.params")


@pytest.mark.parametrize(
    "name", ["model.params", "model-0007.PARAMS", "best.params", "params.00003"]
)
def test_weights_are_found_as_people_name_them(weights, name):
    weights.rename(name)
    report = repair("model-symbol.json")
    assert (report.weights, report.exit_code) == (name, 0)
    assert Path("model-fixed", name).exists()


def test_the_latest_epoch_is_taken_by_number(weights):
    for epoch in ("9000", "10000"):
        shutil.copy(weights, f"model-{epoch}.params")
    assert repair("model-symbol.json").weights == "model-10000.params"


@pytest.mark.parametrize("path", ["model", "model-0000.params", "model-symbol.json"])
def test_any_name_of_the_model_will_do(weights, path):
    save(mx.sym.relu(mx.sym.var("x")), "other")
    report = repair(path)
    assert (report.path, report.weights) == ("model-symbol.json", "model-0000.params")


def test_a_weights_file_that_is_named_is_the_one_used(weights):
    shutil.copy(weights, "model-0005.params")
    assert repair("model-0000.params").weights == "model-0000.params"


def test_of_several_files_the_one_whose_keys_fit_is_taken(weights):
    weights.rename("b.params")
    mx.nd.save("a.params", {"other": mx.nd.ones(1)})
    assert repair("model-symbol.json").weights == "b.params"


def test_two_files_that_fit_are_not_guessed_between(weights):
    shutil.copy(weights.rename("a.params"), "b.params")
    assert "a.params, b.params" in refusal("model-symbol.json", "missing-weights")
    assert repair("model-symbol.json", params="a.params").exit_code == 0


def test_another_graphs_weights_are_not_borrowed():
    save(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="a"), "first", data=(2, 4))
    path = save(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="b"), "second")
    assert "no file beside it" in refusal(path, "missing-weights")


def test_paths_that_lead_nowhere(weights):
    assert "In that folder: model-symbol.json" in refusal("modle.json", "not-a-model", exit_code=2)
    assert "no such file" in refusal("model", "wrong-option", exit_code=2, params="gone.params")
    Path("model-symbol.json").unlink()
    assert "holds weights alone" in refusal(weights, "not-a-model", exit_code=2)
    assert "too long" in refusal("m" * 5000, "not-a-model", exit_code=2)
