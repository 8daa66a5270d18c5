"""Plant a fault in each decision and repair, and see that validation does not accept the result.

Each case first runs without its fault. Run them with `pytest -m slow`.
"""

import pydoc
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from modelfix.core.graph import Role, Value
from modelfix.transforms.readings import Candidate
from modelfix.transforms.steps import Step
from tests.formats.tensorflow.importer import test_choice_of_weights as weights
from tests.formats.tensorflow.prepare import test_switches as switches
from tests.formats.tensorflow.transforms import test_collectives as collectives
from tests.formats.tensorflow.transforms import test_transforms as strategies
from tests.real_mxnet import mx
from tests.support import SAMPLES, mlp, normal, repair, save
from tests.tensorflow_support import (
    META,
    checkpoint,
    data,
    frozen,
    old_control_flow,
    tf,
    v1,
    weight,
)
from tests.transforms.test_scope_mismatch import mismatched

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_one_process")]
CASES = {}


def case(target, fault):
    """`fault` gets the real function and its arguments. The decorated function writes a model."""

    def register(build):
        CASES[build.__name__] = target, fault, build
        return build

    return register


def then(change):
    """A fault that changes what the real function returns."""
    return lambda real, *given, **named: change(real(*given, **named), *given)


def after(change):
    """A fault that damages the model after a transform has run."""

    def fault(real, model, *given, **named):
        yield from real(model, *given, **named)
        change(model)

    return fault


def switched(layer, default):
    with old_control_flow(), checkpoint():
        x = data(None, 3) * weight("w", 3) + 1
        tf.identity(layer(x, switches.switch("flag", default)), name="y")
    return META, {"outputs": ["y"]}


def negated(x, flag):
    return tf.cond(flag, lambda: -x, lambda: x)


def named(graph, name):
    return next(node for node in graph.nodes if node.name == name)


SWITCHES = "modelfix.formats.tensorflow.prepare.training.training_switches"
RATES = "modelfix.formats.tensorflow.prepare.training.rate_inputs"
INVERTED = then(lambda found, *_: {node: not value for node, value in found.items()})
FORCED = then(lambda _, graph, *rest: {named(graph, "flag"): False})


@case(SWITCHES, INVERTED)
def a_switch_is_set_to_training():
    return switched(switches.fused_norm, None)


@case(SWITCHES, then(lambda *_: {}))
def a_switch_that_trains_by_default_is_missed():
    return switched(switches.norm_of_chosen_moments, True)


@case(SWITCHES, FORCED)
def an_option_with_a_default_is_taken_for_a_switch():
    return switched(negated, True)


@case(SWITCHES, FORCED)
def an_option_without_a_default_is_taken_for_a_switch():
    return switched(negated, None)


@case(SWITCHES, FORCED)
def a_choice_of_heads_is_taken_for_a_switch():
    return switched(switches.chooses_a_head_with_dropout, True)


@case(SWITCHES, FORCED)
def a_stored_flag_is_overruled():
    with checkpoint():
        tf.identity(negated(data(None, 3), tf.Variable(True, name="flag")), name="y")
    return META, {"outputs": ["y"]}


def with_rate(rate):
    with frozen():
        p = rate()
        tf.add(tf.nn.dropout(data(None, 3), p), p, name="y")
    return "model.pb", {"outputs": ["y"]}


@case(RATES, then(lambda _, graph, taken: ({named(graph, "p"): 0.0}, set())))
def a_rate_with_another_use_is_forced():
    return with_rate(lambda: data(name="p"))


@case(RATES, then(lambda _, graph, taken: ({named(graph, "p"): 0.0}, set())))
def a_rate_with_another_use_loses_its_default():
    return with_rate(lambda: v1.placeholder_with_default(0.25, [], name="p"))


@case("modelfix.formats.tensorflow.prepare.dropout._unscaled", then(lambda _, value, *rest: value))
def dropout_goes_and_its_scaling_stays():
    with frozen():
        tf.negative(tf.nn.dropout(data(None, 3), 0.5), name="y")
    return "model.pb", {}


@case("modelfix.formats.tensorflow.prepare.draws.Draws.is_draw", then(lambda *_: True))
def a_fixed_mask_is_taken_for_dropout():
    with frozen():
        mask = tf.cast(tf.random.stateless_uniform([3], [1, 2]) < 0.5, tf.float32)
        tf.add(data(None, 3) * mask, data(None, 3, name="z"), name="y")
    return "model.pb", {"outputs": ["y"]}


def drop_all_writes(real, graph):
    state = import_module("modelfix.formats.tensorflow.prepare.state")
    for write in (write for writes in state.writes_of(graph).values() for write in writes):
        state.become_inert(write)
    return []


@case("modelfix.formats.tensorflow.prepare.training.drop_range_updates", drop_all_writes)
def an_assign_that_is_read_is_left_out():
    with checkpoint():
        x = data(None, 3)
        tf.subtract(x, weight("moving_mean", 3).assign_add(tf.reduce_mean(x, 0)), name="y")
    return META, {"outputs": ["y"]}


@case(
    "modelfix.formats.tensorflow.importer.model._fitting_checkpoints",
    then(lambda *_: [Path("model")]),
)
def the_checkpoint_file_is_ignored():
    weights.trained("model+", "model-5")
    return "model.meta", {}


@case(
    "modelfix.formats.tensorflow.importer.roles.savers",
    then(lambda found, _: dict([next(iter(found.items()))])),
)
def the_keys_are_those_of_a_warm_start():
    weights.two_savers({"b": "a"}, writer_first=False)
    return "graph.pbtxt", {"constants": {"b": 3}}


@case("modelfix.formats.tensorflow.prepare.variables.main_op_results", then(lambda *_: ({}, [])))
def the_main_op_is_not_run():
    weights.with_main_op(lambda w, best: w.assign(best), resource=True)
    return "saved", {}


@case("modelfix.formats.tensorflow.prepare.stored.shadows", then(lambda *_: {}))
def the_averages_are_not_taken():
    with checkpoint():
        tf.multiply(data(None, 3), weight("w", 3), name="y")
        weight("w/ExponentialMovingAverage", 3)
    return META, {"ema": True, "outputs": ["y"]}


@case(
    "modelfix.formats.tensorflow.transforms.aliased_variables.copy_aliases",
    lambda *_, **__: iter(()),
)
def an_aliased_read_is_not_copied():
    return SAMPLES / "tensorflow/aliased" / META, {}


@case("modelfix.formats.tensorflow.transforms.replicas._summed", then(lambda *_: set()))
def a_sum_over_replicas_is_doubled():
    return SAMPLES / "tensorflow/mirrored", {}


@case(
    "modelfix.formats.tensorflow.transforms.towers.Likeness",
    lambda real, functions, unique, _: real(functions, unique, True),
)
def the_replicas_inputs_are_merged():
    with tf.Graph().as_default(), v1.Session() as session:
        first, _ = (tf.Variable(2.0, name=name) for name in ("w", "w/replica_1"))
        towers = [data(None, 3) * first]
        with tf.name_scope("replica_1"):
            towers.append(data(None, 3) * first)
        tf.add_n(towers, name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver([first]).save(session, "./model.ckpt")
    return META, {"outputs": ["y"]}


def first_input_alone(model):
    node = named(model.graph, "reduced")
    node.op, node.inputs = "Identity", [Value(named(model.graph, "y"))]
    node.attributes = {"T": node.attributes["T"]}


@case(
    "modelfix.formats.tensorflow.transforms.strategy_collectives.compute_locally",
    after(first_input_alone),
)
def a_strategys_sum_is_taken_for_the_identity():
    strategies.mirrored(strategies.nccl("sum"))
    return META, {"outputs": ["reduced"]}


@case(
    "modelfix.formats.tensorflow.transforms.worker_collectives.stated_sizes", then(lambda *_: [2])
)
def the_number_of_workers_is_wrong():
    collectives.with_collective("BytepsPushPull", lambda total, size: total / size)
    return META, {"outputs": ["y"]}


def swap_layers(found, *_):
    ((reading, assumes),) = found
    names = sorted(reading)
    half = len(names) // 2
    return [
        Candidate(
            dict(zip(names[half:] + names[:half], map(reading.get, names), strict=True)), assumes
        )
    ]


@case("modelfix.transforms.scope_mismatch.readings", then(swap_layers))
def a_scope_is_mended_with_its_layers_swapped():
    return mismatched(["net0_a", "net0_b"], ["net1_a", "net1_b"], [4, 4])[0], {}


def by_shape_alone(real, variables, stored, own):
    return [Candidate(each.reading, "") for each in real(variables, stored, set())]


@case("modelfix.transforms.scope_mismatch.readings", by_shape_alone)
def a_missing_layer_borrows_another():
    return mismatched(["trunk", "glasses"], ["trunk", "smile"], [5, 3])[0], {"sound": "failed"}


@case("modelfix.transforms.rename.renamed", then(lambda _, name, renames: name))
def a_stated_rename_is_not_made():
    path, _ = mismatched(["a", "b"], ["a", "b"], [4, 4])
    return path, {"rename_keys": {"a": "b", "b": "a"}}


@case("modelfix.formats.mxnet.prepare._stored_inputs", then(lambda *_: []))
def a_stored_tensor_is_taken_for_an_input_without_a_word():
    return save(mlp(), weights={"arg:data": normal(1, 4)}, data=(1, 4)), {"sound": "ran"}


def rewire_second_call(model):
    first, second = (node for node in model.graph.variables if node.role is Role.INPUT)
    model.graph.replace({second: first})


@case("modelfix.transforms.shared_blocks.name_calls", after(rewire_second_call))
def a_shared_blocks_calls_get_one_input():
    return SAMPLES / "model.json", {}


def swap_two_weights(model):
    one, other = (node for node in model.graph.variables if node.name.endswith("_weight"))
    one.weight, other.weight = other.weight, one.weight


def square_layers(**options):
    return mismatched(["a", "b"], ["a", "b"], [4, 4])[0], options


@case("modelfix.transforms.prefix.add_prefix", after(swap_two_weights))
def a_prefix_mixes_weights_up():
    return square_layers(prefix="net")


@case("modelfix.transforms.untie.untie_weights", after(swap_two_weights))
def untying_mixes_weights_up():
    return square_layers(untie=True)


def merge_all_inputs(model):
    first, *others = model.graph.variables
    model.graph.replace(dict.fromkeys(others, first))


@case(
    "modelfix.formats.mxnet.transforms.twin_variables.merge_twin_variables", after(merge_all_inputs)
)
def variables_of_other_names_are_taken_for_twins():
    return save(mx.sym.var("a") * mx.sym.var("a") - mx.sym.var("b")), {}


def onnx_file(nodes, opset=17, weights=(), shape=(2, 3, 4)):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    stored = [onnx.numpy_helper.from_array(values, name) for name, values in weights]
    graph = helper.make_graph(nodes, "graph", [x], [y], stored)
    model = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset or 17)]
    )
    if not opset:
        del model.opset_import[:]
    onnx.save(model, "model.onnx")
    return "model.onnx"


def read_first_definition(model):
    first, *_, last = (node for node in model.graph.nodes if not node.is_variable)
    last.inputs = [Value(first)]


@case("modelfix.transforms.duplicate_names.rename_duplicates", after(read_first_definition))
def a_reused_name_is_read_as_its_first_definition():
    steps = [("Exp", "x", "t"), ("Sin", "t", "t"), ("Neg", "t", "y")]
    return onnx_file([helper.make_node(op, [a], [b]) for op, a, b in steps]), {}


@case("modelfix.formats.onnx.transforms.versions.SILENT_CHANGES", {})
def a_missing_opset_is_guessed_where_it_matters():
    return onnx_file([helper.make_node("Softmax", ["x"], ["y"], axis=1)], opset=None), {
        "sound": "failed"
    }


def slopes_along_rows(model):
    (slope,) = (node for node in model.graph.variables if node.weight)
    slope.shape = slope.weight.shape = (3, 1)


@case("modelfix.formats.onnx.transforms.prelu_slopes.reshape_slopes", after(slopes_along_rows))
def a_slope_is_laid_along_the_wrong_axis():
    slope = [("s", np.float32([0.1, 0.5, 0.9]))]
    return onnx_file(
        [helper.make_node("PRelu", ["x", "s"], ["y"])], weights=slope, shape=(2, 3, 3, 4)
    ), {}


@pytest.mark.parametrize("name", CASES)
def test_validation_does_not_accept(name, monkeypatch):
    target, fault, build = CASES[name]
    path, options = build()
    expected = options.pop("sound", "verified")
    assert repair(path, validate=True, out_dir="sound", **options).verdict == expected

    real = pydoc.locate(target)
    if isinstance(real, Step):
        planted = replace(real, apply=partial(fault, real.apply))
    else:
        planted = (
            (lambda *given, **named: fault(real, *given, **named)) if callable(fault) else fault
        )
    monkeypatch.setattr(target, planted)
    report = repair(path, validate=True, out_dir="faulty", **options)
    # The export was made and run: it is the reference that objects.
    assert report.validation, report.findings
    assert report.verdict != "verified"
    assert {"mismatch", "not-compared"} & {finding.rule for finding in report.findings}
