"""Faults in what is decided and repaired for MXNet, and in the repairs that serve every format."""

from dataclasses import replace
from functools import partial

from modelfix.core.graph import Role
from modelfix.transforms.readings import Candidate
from tests.real_mxnet import mx
from tests.support import SAMPLES, mlp, normal, save
from tests.transforms.test_scope_mismatch import mismatched
from tests.validation.planted import after, case, swap_two_weights, then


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


def trained():
    logits = mlp()
    loss = mx.sym.MakeLoss(mx.sym.square(logits - mx.sym.var("target")), name="loss")
    heads = [loss, mx.sym.SoftmaxOutput(logits, name="prob"), mx.sym.tanh(logits, name="score")]
    weights = {"fc1_weight": (5, 4), "fc1_bias": (5,), "fc2_weight": (3, 5), "fc2_bias": (3,)}
    stored = {f"arg:{name}": normal(*shape) for name, shape in weights.items()}
    return save(mx.sym.Group(heads), weights=stored), {}


OUTPUTS = "modelfix.formats.mxnet.prepare._default_outputs"


@case(OUTPUTS, then(lambda kept, *_: [replace(f, value=f.value.node.inputs[0]) for f in kept]))
def an_output_layer_goes_with_its_label():
    return trained()


@case(OUTPUTS, then(lambda kept, *_: [replace(kept[0], value=kept[1].value)]))
def the_heads_shift_when_a_loss_goes():
    return trained()


def without_the_label(real, model, options):
    """Take the second input for a label, and compute the head without it."""
    head = model.graph.outputs[0].node
    head.op, head.inputs = "_copy", head.inputs[:1]
    return real(model, options)


@case(
    "modelfix.formats.mxnet.format.MXNetFormat.prepare",
    lambda real, self, *given: without_the_label(partial(real, self), *given),
)
def an_input_that_a_prediction_reads_is_taken_for_a_label():
    return save(mlp() + mx.sym.var("label"), data=(1, 4), label=(1, 3)), {}


@case("modelfix.transforms.rename.rename_scopes", after(swap_two_weights))
def a_rename_mixes_weights_up():
    return square_layers(rename={"a": "first"})


@case("modelfix.formats.mxnet.operators.families.quantized._chosen", then(lambda *_: "uint8"))
def a_range_with_negatives_is_quantized_without_a_sign():
    limits = {"min_calib_range": -3, "max_calib_range": 3}
    path = save(
        mx.sym.contrib.dequantize(*mx.sym.contrib.quantize_v2(mlp(), **limits)), data=(1, 4)
    )
    return path, {"min_snr": 30}
