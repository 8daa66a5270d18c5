"""Work out which Keras a model ran on. What the files leave open is assumed, if it matters."""

import re
from dataclasses import replace

from modelfix.core.options import Options
from modelfix.core.results import Assumption
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, call_of
from modelfix.formats.keras.graph.release import Release, parse_version
from modelfix.formats.keras.importer.documents import Documents

_CONVOLUTION = re.compile(r".*(Convolution|Deconvolution|ConvLSTM)[123]D")
_HAS_IMAGE_ORDER = re.compile(r"(ZeroPadding|UpSampling|Cropping|.*Pooling|.*onvolution)[23]D")
_ORDERS = {"th": "channels_first", "tf": "channels_last"}


def recorded_release(documents: Documents, layers: list[Layer]) -> Release:
    """Return the release that the files name, or else the one whose keys the layers have."""
    keys = {key for layer in layers for key in layer.config}
    version = parse_version(documents.version or "")
    if not version:
        is_keras_3 = any(isinstance(layer.config.get("dtype"), dict) for layer in layers)
        is_keras_3 |= any("sparse" in x.config and "batch_shape" in x.config for x in layers)
        is_keras_1 = bool(keys & {"init", "input_dtype", "border_mode"})
        version = (3,) if is_keras_3 else (1, 0) if is_keras_1 else (2, 0)
    is_tf_keras = "-tf" in (documents.version or "") or (2, 4) <= version < (3,)
    return Release(version, is_tf_keras, documents.backend or "tensorflow")


def settle_release(model: KerasModel, documents: Documents, options: Options) -> None:
    """Complete the model's release from the flags, and from assumptions, which are added to it."""
    backend, _, tensorflow = (options.keras_backend or "").partition("-")
    if backend:
        model.release = replace(
            model.release, backend=backend, tensorflow=parse_version(tensorflow)
        )
    elif not documents.backend and model.release.major == 1:
        _assume_backend(model)
    if not tensorflow and (documents.version or "").endswith("-tf"):
        _assume_tensorflow(model)
    if not tensorflow and model.release.version == (2, 4, 0) and not _passes_softmax_a_mask(model):
        # This matters only where a mask reaches a Softmax, so `lost-masks` notes the assumption.
        model.release = replace(model.release, tensorflow=(2, 3))
    if model.release.major == 1:
        _settle_data_format(model, options.keras_data_format)


def _passes_softmax_a_mask(model: KerasModel) -> bool:
    nodes = (node for graph in model.graphs() for node in graph.nodes if node.op == "Softmax")
    return any(call_of(node).kwargs.get("mask") is not None for node in nodes)


def _names(layers: list[Layer]) -> tuple[str, ...]:
    return tuple(str(layer.config.get("name")) for layer in layers)


def _assume_backend(model: KerasModel) -> None:
    """TensorFlow ends a variable's name in `:0`, and Theano does not. That is only a hint."""
    is_tensorflow = any(weight.stored_key.endswith(":0") for weight in model.weights)
    backend = "tensorflow" if is_tensorflow else "theano"
    model.release = replace(model.release, backend=backend)
    affected = [
        layer
        for layer in model.layers()
        if _CONVOLUTION.fullmatch(layer.class_name) or layer.config.get("border_mode") == "same"
    ]
    if affected:
        effect = "does not flip" if is_tensorflow else "flips"
        choice = (
            f"Keras 1 ran on {'TensorFlow' if is_tensorflow else 'Theano'}, which {effect} "
            "convolution kernels, as the weights' names suggest"
        )
        model.assumptions.append(Assumption(choice, ("--keras-backend", backend), _names(affected)))


def _assume_tensorflow(model: KerasModel) -> None:
    """TensorFlow 1.13 to 2.1.0 all write "2.2.4-tf", and 2.1.1 to 2.2 write "2.3.0-tf"."""
    layers = model.layers()
    is_older = model.release.version < (2, 3)
    has_masks = any(x.class_name == "Masking" or x.config.get("mask_zero") for x in layers)
    wrapped = {each for x in layers if x.class_name == "Bidirectional" for each in x.inner.values()}
    affected = [
        layer
        for layer in layers
        if (is_older and layer.config.get("interpolation") == "bilinear")
        or (
            has_masks
            and layer.class_name == "Bidirectional"
            and layer.inner["layer"].config.get("return_sequences")
        )
        or (has_masks and layer.config.get("zero_output_for_mask") and layer not in wrapped)
    ]
    if affected:
        version = "1.15" if is_older else "2.2"
        model.release = replace(model.release, tensorflow=parse_version(version))
        choice = (
            f"the model ran on TensorFlow {version}. Others record the same Keras version, and "
            "differ in bilinear upsampling (before 1.15) or in an RNN's masked steps (2.0, 2.1)"
        )
        flags = ("--keras-backend", f"tensorflow-{version}")
        model.assumptions.append(Assumption(choice, flags, _names(affected)))


def _settle_data_format(model: KerasModel, stated: str | None) -> None:
    """Some layers took the order of an image's axes from the user's settings, and recorded none.

    The layers that did record one settle it, if they agree.
    """
    layers = model.layers()
    recorded = [_ORDERS[o] for x in layers if (o := x.config.get("dim_ordering")) in _ORDERS]
    default = "channels_first" if model.release.backend == "theano" else "channels_last"
    data_format = stated or next(iter(recorded), default)
    model.release = replace(model.release, data_format=data_format)
    affected = [
        layer
        for layer in layers
        if _HAS_IMAGE_ORDER.fullmatch(layer.class_name)
        and layer.config.get("dim_ordering") not in _ORDERS
    ]
    if affected and not stated and len({*recorded}) != 1:
        choice = f"the layers that record no dim_ordering took their images as {data_format}"
        flags = ("--keras-data-format", data_format)
        model.assumptions.append(Assumption(choice, flags, _names(affected)))
