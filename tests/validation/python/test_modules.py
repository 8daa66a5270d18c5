"""Exports against a torch module that is passed to the API."""

import copy
from collections import namedtuple

import pytest

from modelfix.testing import assert_valid_export
from tests.onnx_support import failure, gate
from tests.support import rules
from tests.validation.python.support import (
    Calls,
    Cnn,
    Encoder,
    exported,
    exported_cnn,
    exported_encoder,
    nn,
    nudge,
    seeded,
    torch,
)
from tests.validation.support import trigger

pytestmark = pytest.mark.usefixtures("in_one_process")
X = torch.rand(2, 6)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(6, 3)

    def forward(self, x):
        if x.max() > 10:
            x = x / 255
        return self.fc(x)


def test_a_branch_that_tracing_lost_is_found_with_its_trigger():
    module = seeded(Scaled)
    report = gate(exported(module, X, input_names=["x"]), against=module)
    assert trigger(report) == "only above 10 in x"
    assert "Scaled (Scaled), by" in failure(report, "mismatch")
    assert "in its own code before fc" in failure(report, "mismatch")


def test_a_lost_branch_for_very_large_values_is_found():
    module = Calls(lambda x: x.clamp(min=-500) if x.min() < -500 else x * 1)
    assert "in x" in trigger(gate(exported(module, X, input_names=["x"]), against=module))


def test_a_checkpoint_is_known_as_a_pickle_under_any_name():
    torch.save(seeded(Scaled).state_dict(), "last.ckpt")
    report = gate(exported(seeded(Scaled), X), against="last.ckpt")
    assert "torch.load('last.ckpt'" in failure(report, "pickled-model", 2)


def test_a_size_that_tracing_fixed_is_found():
    module = Calls(lambda x: x.sum(1) / int(x.shape[1]))
    path = exported(module, X, input_names=["x"], dynamic_axes={"x": {1: "T"}})
    failure(gate(path, against=module), "mismatch")
    assert gate(path, against=module, inputs=["x=2,6"]).verdict == "verified"


def test_a_module_runs_in_eval_mode_without_gradients_and_is_left_as_it_was():
    module, seen = seeded(Cnn), set()
    path = exported_cnn(module)
    module.train().blocks[0].norm.eval()
    module.head.register_buffer("calls", torch.zeros(1))

    def watch(head, args, result):
        seen.add((head.training, result.requires_grad))
        head.calls += 1
        head.last = result

    module.head.register_forward_hook(watch)
    modes, state = [each.training for each in module.modules()], copy.deepcopy(module.state_dict())
    report = assert_valid_export(path, against=module, strict=True, details=True)
    assert "torch" in report.validation.reference
    assert [layer.node for layer in report.details.layers][:2] == ["stem.0", "stem.1"]
    assert seen == {(False, False)}
    assert [each.training for each in module.modules()] == modes
    assert all(torch.equal(state[key], value) for key, value in module.state_dict().items())
    assert not hasattr(module.head, "last")
    assert sum(len(x._forward_hooks) + len(x._forward_pre_hooks) for x in module.modules()) == 1


@pytest.mark.parametrize("path", ["stem.0", "blocks.1.conv", "head"])
def test_a_changed_weight_of_a_cnn_is_placed_at_its_module(path):
    module = seeded(Cnn)
    export = exported_cnn(module)
    nudge(module, path)
    assert gate(export, against=module, effort=0).validation.first_divergence.node == path


def test_a_layer_that_resembles_nothing_in_the_export_is_placed_too():
    module = seeded(Cnn)
    export = exported_cnn(module)
    nn.init.normal_(module.blocks[0].conv.weight)
    assert (
        gate(export, against=module, effort=0).validation.first_divergence.node == "blocks.0.conv"
    )


def test_an_encoder_is_verified_and_its_faults_are_placed():
    module = seeded(Encoder)
    export = exported_encoder(module)
    assert gate(export, against=module).verdict == "verified"
    for path in ("places", "layer.0.attention.key", "layer.1.norm"):
        nudge(changed := copy.deepcopy(module), path)
        assert gate(export, against=changed, effort=0).validation.first_divergence.node == path
    module.layer[1].attention.scale = 1
    start = gate(export, against=module, effort=0).validation.first_divergence
    assert (start.node, start.op) == ("layer.1.attention", "Attention")


def test_a_fault_behind_a_saturated_output_is_found():
    module = seeded(
        lambda: nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3), nn.Softmax(-1))
    )
    with torch.no_grad():
        module[2].bias[0] = 40
    path = exported(module, X)
    nudge(module, "0")
    assert "is 0 (Linear)" in failure(gate(path, against=module), "mismatch")


def test_inputs_go_by_name_and_else_by_position():
    module = Calls(lambda a, b: a - b)
    swapped = exported(Calls(lambda b, a: a - b), X, X + 1, input_names=["b", "a"])
    assert gate(swapped, against=module).verdict == "verified"
    renamed = gate(exported(module, X, X + 1, input_names=["p", "q"]), against=module)
    assert renamed.verdict == "verified"
    assert "took q for the argument b, by its position" in renamed.validation.reference_edits
    failure(gate(exported(module, X, X + 1, input_names=["b", "a"]), against=module), "mismatch")


@pytest.mark.parametrize(
    ("function", "example", "names"),
    [
        (lambda pair: pair[0] - pair[1], (X, X + 1), ["a", "b"]),
        (lambda pair: pair[0] - pair[1], (X, X + 1), ["pair_0", "pair_1"]),
        (lambda batch: batch["a"] - batch["b"], {"a": X, "b": X + 1}, ["a", "b"]),
        (lambda batch: batch["a"] - batch["b"], {"a": X, "b": X + 1}, ["batch_a", "batch_b"]),
    ],
)
def test_inputs_are_packed_into_a_tuple_or_a_dict(function, example, names):
    path = exported(Calls(function), example, {}, input_names=names)
    assert gate(path, against=Calls(function), effort=0).verdict == "verified"


def test_a_cache_reaches_its_parameter_under_either_name():
    past, names = torch.rand(1, 2, 3, 4), ["past_key_values.0.key", "past_key_values.0.value"]
    path = exported(Calls(lambda k, v: k - v), past, past + 1, input_names=names)

    def forward(mask=None, cache=None, **ignored):
        ((key, value),) = [(x.keys, x.values) for x in getattr(cache, "layers", ())] or cache
        return key - value

    assert gate(path, against=Calls(forward), effort=0).verdict == "verified"


def test_an_argument_that_tracing_made_a_constant_must_be_stated():
    module = Calls(lambda x, heat: x / float(heat))
    path = exported(module, X, torch.tensor(2.0), input_names=["x"])
    assert "Only the source has: heat" in failure(gate(path, against=module), "interface-mismatch")
    assert gate(path, against=module, constants={"heat": 2}).verdict == "verified"
    failure(gate(path, against=module, constants={"heat": 3}), "mismatch")


def test_outputs_are_flattened_as_the_exporter_does():
    pair = namedtuple("pair", "low high")
    module = Calls(lambda x: {"z": x + 1, "a": [x * 2, None, pair(x.sin(), x.argmax(1))]})
    report = gate(exported(module, X), against=module)
    assert (report.verdict, len(report.validation.outputs)) == ("verified", 4)


def test_outputs_under_the_keys_of_others_fail():
    module = Calls(lambda x: {"boxes": x + 1, "scores": x * 2})
    failure(gate(exported(module, X, output_names=["scores", "boxes"]), against=module), "mismatch")


def test_a_lost_output_fails_unless_the_others_are_named():
    module = Calls(lambda x: {"boxes": x + 1, "scores": x * 2})
    path = exported(Calls(lambda x: x * 2), X, output_names=["scores"])
    assert "The source: boxes, scores" in failure(gate(path, against=module), "interface-mismatch")
    assert gate(path, against=module, outputs=["scores"]).verdict == "verified"
    failure(gate(path, against=module, outputs=["boxes"]), "mismatch")


def test_a_random_source_is_no_mismatch_and_its_other_outputs_are_compared():
    module = Calls(lambda x: (nn.functional.dropout(x, 0.5), x * 2))
    path = exported(Calls(lambda x: (x + 0, x * 2)), X, output_names=["noisy", "plain"])
    report = gate(path, against=module)
    assert (report.verdict, rules(report)) == ("ran", ["random-source"])
    assert report.findings[0].nodes == ("noisy",)
    path = exported(Calls(lambda x: (x + 0, x * 3)), X, output_names=["noisy", "plain"])
    assert "in 1 output\nplain" in failure(gate(path, against=module), "mismatch")


def test_an_export_that_is_random_where_its_source_is_not_fails():
    path = exported(Calls(lambda x: x + torch.rand_like(x)), X)
    failure(gate(path, against=Calls(lambda x: x + 0.5)), "mismatch")


def test_a_function_may_take_tensors_and_a_method_runs_in_eval_mode():
    module = seeded(Cnn)
    path = exported_cnn(module)
    assert gate(path, against=lambda x: module(x), effort=0).verdict == "verified"
    assert gate(path, against=module.train().forward, effort=0).verdict == "verified"


def test_a_scripted_module_is_a_source_too():
    module = seeded(Scaled)
    path = exported(module, X, input_names=["x"])
    assert trigger(gate(path, against=torch.jit.script(module))) == "only above 10 in x"


@pytest.mark.slow
def test_the_dynamo_exporter():
    module = seeded(Encoder)
    example = [torch.ones(2, 5, dtype=torch.long) for _ in range(3)]
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=64)}
    path = exported(module, *example, dynamo=True, dynamic_shapes=[sizes] * 3)
    assert gate(path, against=module).verdict == "verified"
    nudge(module, "layer.1.mlp.0")
    assert gate(path, against=module).validation.first_divergence.node == "layer.1.mlp.0"
