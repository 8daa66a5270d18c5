"""Faults in what is decided and repaired for TensorFlow."""

from importlib import import_module
from pathlib import Path

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from modelfix.core.graph import Value
from tests.formats.tensorflow.importer import test_choice_of_weights as weights
from tests.formats.tensorflow.prepare import test_switches as switches
from tests.formats.tensorflow.transforms import test_collectives as collectives
from tests.formats.tensorflow.transforms import test_transforms as strategies
from tests.support import SAMPLES, normal
from tests.tensorflow_support import (
    META,
    checkpoint,
    data,
    edited,
    frozen,
    old_control_flow,
    restored,
    tf,
    v1,
    weight,
)
from tests.validation.planted import after, case, named, swap_two_weights, then


def switched(layer, default):
    with old_control_flow(), checkpoint():
        x = data(None, 3) * weight("w", 3) + 1
        tf.identity(layer(x, switches.switch("flag", default)), name="y")
    return META, {"outputs": ["y"]}


def negated(x, flag):
    return tf.cond(flag, lambda: -x, lambda: x)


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


TRANSFORMS = "modelfix.formats.tensorflow.transforms"


def transposed_product():
    with checkpoint():
        y = tf.matmul(data(None, 3), weight("w", 3, 3), transpose_b=True, name="y")
        tf.negative(y, name="unused")
    return META, {"outputs": ["y"]}


def forget_the_transpose(model):
    del named(model.graph, "y").attributes["transpose_b"]


@case(f"{TRANSFORMS}.device_pins.unpin", after(forget_the_transpose))
def an_attribute_goes_with_a_device_pin():
    source = transposed_product()
    with edited() as nodes:
        nodes["y"].device = "/device:GPU:3"
    return source


@case(f"{TRANSFORMS}.stale_shapes.drop_stale_shapes", after(forget_the_transpose))
def an_attribute_goes_with_a_stale_shape():
    source = transposed_product()
    with edited() as nodes:
        nodes["unused"].attr["_output_shapes"].list.shape[0].dim[1].size = 9
    return source


def two_weights():
    return tf.add(data(None, 3) * weight("w", 3), weight("bias", 3), name="y")


@case(f"{TRANSFORMS}.stale_path.mend_path", after(swap_two_weights))
def mending_the_checkpoint_file_mixes_weights_up():
    with checkpoint():
        two_weights()
    Path("checkpoint").write_text('model_checkpoint_path: "/home/someone/model.ckpt"')
    return META, {}


def with_slots():
    with checkpoint():
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(two_weights()))
    with restored(META) as session:
        saver = v1.train.Saver(v1.trainable_variables(), save_relative_paths=True)
        saver.save(session, "./model.ckpt", write_meta_graph=False)
    return META, {"outputs": ["y"]}


@case(f"{TRANSFORMS}.missing_slots.add_slots", after(swap_two_weights))
def adding_the_optimizers_slots_mixes_weights_up():
    return with_slots()


def with_signatures():
    module = tf.Module()
    module.w, module.bias = tf.Variable(normal(3)), tf.Variable(normal(3, seed=1))
    module.optimizer = tf.Module()
    inputs = [tf.TensorSpec([None, 3], name=name) for name in "ab"]
    functions = {
        "serving_default": lambda a, b: {"y": a * module.w - b, "z": a + module.bias},
        "other": lambda a, b: {"y": a * module.w + b, "z": a - module.bias},
        "renamed": lambda a, b: {"score": a * module.w + b},
    }
    signatures = {key: tf.function(each, inputs) for key, each in functions.items()}
    tf.saved_model.save(module, "saved", signatures=signatures)
    return "saved"


@case(f"{TRANSFORMS}.keras_slots.untie_slots", after(swap_two_weights))
def untying_slots_mixes_weights_up():
    file = Path(with_signatures(), "saved_model.pb")
    saved = SavedModel.FromString(file.read_bytes())
    objects = saved.meta_graphs[0].object_graph_def.nodes
    ids = {child.local_name: child.node_id for child in objects[0].children}
    objects[ids["optimizer"]].user_object.identifier = "optimizer"
    objects[ids["optimizer"]].slot_variables.add(
        original_variable_node_id=ids["w"], slot_name="m", slot_variable_node_id=ids["bias"]
    )
    file.write_bytes(saved.SerializeToString())
    return "saved", {}


CHOSEN = "modelfix.formats.tensorflow.prepare.ends.chosen_signature"
KEYED = "modelfix.formats.tensorflow.prepare.ends._keyed"


@case(CHOSEN, then(lambda *_: "other"))
def the_default_signature_is_passed_over():
    return with_signatures(), {}


@case(CHOSEN, then(lambda *_: "serving_default"))
def the_stated_signature_is_passed_over():
    return with_signatures(), {"signature": "other"}


@case(CHOSEN, then(lambda *_: "renamed"))
def a_signature_with_other_outputs_is_chosen():
    return with_signatures(), {}


def swapped(side, one, other):
    def fault(real, model, copies, key, info):
        infos = getattr(model.signatures["serving_default"], side)
        return real(model, copies, key, {one: infos[other], other: infos[one]}.get(key, info))

    return fault


@case(KEYED, swapped("inputs", "a", "b"))
def a_signatures_inputs_are_swapped():
    return with_signatures(), {}


@case(KEYED, swapped("outputs", "y", "z"))
def a_signatures_outputs_are_swapped():
    return with_signatures(), {}
