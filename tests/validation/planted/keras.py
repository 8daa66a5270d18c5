"""Faults in what is decided and repaired for Keras."""

from dataclasses import replace

import tf_keras

from modelfix.formats.keras.graph.editing import reclass
from modelfix.formats.keras.transforms import merge_layer, stand_ins
from modelfix.formats.keras.transforms.keras1_weights import transposed
from tests.formats.keras.harness import floats, model_of, saved
from tests.formats.keras.releases.recorded import recorded
from tests.formats.keras.transforms.support import edit_attribute
from tests.validation.planted import after, case, then

REPAIRS, IMPORTER = "modelfix.formats.keras.transforms", "modelfix.formats.keras.importer"


def old(name, **options):
    written = recorded(name)
    return written.path, written.options | options


def skipped(real, model, options):
    return iter(())


def without(key):
    def remove(model):
        for layer in model.layers():
            layer.config.pop(key, None)

    return remove


def swap_two_kernels(model):
    one, *others = (layer.weights for layer in model.layers() if layer.op == "Dense")
    other = next(each for each in others if each["kernel"] is not one["kernel"])
    one["kernel"], other["kernel"] = other["kernel"], one["kernel"]


def channels_swapped(weights, *_):
    return {k: transposed(w, (0, 1, 3, 2)) if k == "kernel" else w for k, w in weights.items()}


@case(f"{REPAIRS}.keras1_layers.modern_weights", then(channels_swapped))
def a_th_kernel_has_its_inputs_and_filters_swapped():
    return old("keras1-tensorflow/cubic_kernel_th")


@case(f"{REPAIRS}.keras1_weights._joined", lambda real, parts: real(parts[::-1]))
def the_gates_of_keras_1_are_joined_in_another_order():
    return old("keras1-tensorflow/bidirectional")


@case(f"{REPAIRS}.obsolete_keys.modernize_keys", after(without("negative_slope")))
def a_renamed_key_is_dropped():
    return old("keras2-tensorflow/activations")


@case(f"{REPAIRS}.theano_kernels.flip_kernels", skipped)
def theanos_kernels_are_not_flipped():
    return old("keras2-theano/convolution_channels_first")


@case(f"{REPAIRS}.old_padding.pad_explicitly", skipped)
def theanos_padding_is_taken_for_tensorflows():
    return old("keras2-theano/poolings")


def biases_alone(real, layer):
    kernels = {role: weight for role, weight in layer.weights.items() if role != "bias"}
    real(layer)
    layer.weights |= kernels


@case(f"{REPAIRS}.cudnn_layers._convert_weights", biases_alone)
def cudnns_kernels_are_not_transposed():
    return old("keras2-tensorflow/cudnn")


@case(f"{REPAIRS}.gru_reset.state_reset_order", skipped)
def an_old_gru_gets_todays_default():
    model = model_of(
        tf_keras, lambda nn, x: nn.GRU(3, use_bias=False, reset_after=False)(x), floats(2, 5, 3)
    )
    path = saved(model, "model.h5")
    edit_attribute(
        path, "model_config", lambda it: it["config"]["layers"][1]["config"].pop("reset_after")
    )
    return path, {}


@case(f"{REPAIRS}.hard_sigmoid.keep_old_slope", skipped)
def hard_sigmoid_gets_todays_slope():
    return old("keras2-tensorflow/sequential_of_rnns")


@case(f"{REPAIRS}.old_resize.resize_as_before", skipped)
def an_old_resize_gets_half_pixel_centres():
    return old("keras2-tensorflow/bilinear")


def swapped_operands(real, draft, ranks):
    draft.args[0].reverse()
    return real(draft, ranks)


@case(f"{REPAIRS}.old_dot._product", swapped_operands)
def an_old_dot_has_its_operands_swapped():
    return old("keras2-tensorflow/dot_of_rank_four")


def softmax_over_channels(real, draft):
    activation = draft.old.config.pop("activation")
    result = real(draft)
    draft.made[1].native.layer.config["activation"] = activation
    return result


@case(f"{REPAIRS}.channels_first._permuted", softmax_over_channels)
def a_softmax_moves_with_the_channels():
    return old("keras2-tensorflow/other_convolutions_channels_first")


@case(f"{REPAIRS}.lost_masks.pass_masks", skipped)
def masks_are_merged_as_today():
    return old("tf-keras1/masks_added")


@case(f"{REPAIRS}.masked_steps.keep_masked_outputs", skipped)
def masked_steps_under_bidirectional_give_zeros():
    return old("keras2-tensorflow/masked_bidirectional")


@case(f"{REPAIRS}.masked_steps.starts_with_state", lambda *_: False)
def masked_first_steps_give_zeros():
    return old("keras2-tensorflow/masked_with_initial_state")


@case(f"{REPAIRS}.masked_rows.weigh_masked_rows", skipped)
def a_fully_masked_row_gives_zeros():
    return old("tf-keras2/masked_heads_with_scores")


def only_the_key(real, model, options):
    without("time_major")(model)
    return iter(())


@case(f"{REPAIRS}.time_major.transpose_around", only_the_key)
def time_major_is_dropped():
    model = model_of(
        tf_keras,
        lambda nn, x: nn.GRU(3, time_major=True, return_sequences=True)(x),
        floats(4, 4, 3),
    )
    return saved(model, "model.h5"), {}


@case(f"{REPAIRS}.multi_gpu.unwrap_replicas", after(swap_two_kernels))
def unwrapping_mixes_weights_up():
    return old("keras2-tensorflow/multi_gpu")


@case(f"{REPAIRS}.untie.untie_layers", after(swap_two_kernels))
def untying_layers_mixes_weights_up():
    return old("keras2-tensorflow/shared_layers", untie=True)


@case(f"{REPAIRS}.merge_layer._PLAIN", merge_layer._PLAIN | {"ave": "Add"})
def an_average_is_taken_for_a_sum():
    return old("keras1-theano/merges")


@case(
    f"{REPAIRS}.removed_layers.STAND_INS",
    stand_ins.STAND_INS | {"ThresholdedReLU": lambda draft: draft.op("Relu", *draft.args)},
)
def a_removed_layer_loses_its_threshold():
    return old("keras1-tensorflow/removed")


def subtract_as_add(model):
    reclass(model, {layer: "Add" for layer in model.layers() if layer.op == "ops.Subtract"})


@case(f"{REPAIRS}.operation_layers.inline_operations", after(subtract_as_add))
def a_lambda_is_decoded_with_another_operator():
    return old("keras2-tensorflow/lambdas")


@case(f"{REPAIRS}.preprocessing.keep_preprocessing", after(without("crop_to_aspect_ratio")))
def a_random_crop_is_resized_whole():
    model = model_of(tf_keras, lambda nn, x: nn.RandomCrop(3, 3)(x), floats(2, 6, 8, 3))
    return saved(model, "model.h5"), {}


@case(f"{IMPORTER}.listed_weights._agreement", then(lambda agreement, *_: -agreement[0]))
def a_frozen_models_arrays_are_read_in_another_order():
    def build(nn, x):
        inner = tf_keras.Sequential([nn.BatchNormalization(), nn.BatchNormalization()])
        inner.trainable = False
        return inner(x)

    return saved(model_of(tf_keras, build, floats(2, 4)), "model.h5"), {}


@case(f"{IMPORTER}.releases._assume_backend", lambda real, model: None)
def keras_1_is_taken_to_have_run_on_tensorflow():
    return recorded("keras1-theano/cubic_kernel_th").path, {"sound": "ran"}


def as_tensorflow_1_14(real, model):
    model.release = replace(model.release, tensorflow=(1, 14))


@case(f"{IMPORTER}.releases._assume_tensorflow", as_tensorflow_1_14)
def another_tensorflow_is_assumed_without_a_word():
    return recorded("tf-keras1/bilinear").path, {"sound": "ran"}


@case(f"{IMPORTER}.releases._settle_data_format", lambda *_: None)
def a_layer_with_no_ordering_ignores_its_neighbours():
    path, options = old("keras1-theano/upsampled_th")
    edit_attribute(
        path,
        "model_config",
        lambda it: it["config"]["layers"][2]["config"].pop("dim_ordering", None),
    )
    return path, options
