"""Carry over how a model was compiled, and say what Keras 3 cannot rebuild of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import upstream
from modelfix.core.options import Options
from modelfix.formats.keras.graph.keras3 import obstacles
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF158",
    "optimizer-state",
    """Keras 3 cannot rebuild an older optimizer ("Argument(s) not recognized: {'lr': ...}").

The repaired file leaves the optimizer's state out, so further training starts with fresh moments,
and `load_model` warns that it skips the optimizer's variables. If the optimizer and the losses are
Keras's own, and the learning rate is constant, their settings are kept, and `fit` works at once.
Otherwise call `compile` first. A `.keras` file of Keras 3 keeps its state, unless a repair changed
its layers.""",
    severity="warning",
)

_MOMENTS = "beta_1 beta_2 epsilon"
_OPTIMIZERS = {
    "SGD": "momentum nesterov",
    "RMSprop": "rho momentum epsilon centered",
    "Adagrad": "initial_accumulator_value epsilon",
    "Adadelta": "rho epsilon",
    "Adam": f"{_MOMENTS} amsgrad",
    "AdamW": f"{_MOMENTS} amsgrad",
    "Adamax": _MOMENTS,
    "Nadam": _MOMENTS,
}
_SHARED_KEYS = "learning_rate weight_decay clipnorm clipvalue global_clipnorm"
_LOSSES = """
    binary_crossentropy categorical_crossentropy sparse_categorical_crossentropy categorical_hinge
    hinge squared_hinge mean_squared_error mean_absolute_error mean_absolute_percentage_error
    mean_squared_logarithmic_error mse mae mape msle poisson huber log_cosh kl_divergence
"""
_LOSS_CLASSES = {name.title().replace("_", "") for name in _LOSSES.split() if "_" in name}
_LOSS_KEYS = ("from_logits", "label_smoothing", "axis", "ignore_class")


@step(RULE, order=910)
def carry_training_over(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Give the model a `compile_config` that Keras 3 takes, or none, and yield a finding."""
    entry = model.root.entry
    if model.release.major > 2 and not model.training_config:
        # The state is listed in the order of the weights, which a new layer can change.
        is_changed = options.untie or any(not n.origin for g in model.graphs() for n in g.nodes)
        if is_changed and model.optimizer_state and not obstacles(model):
            model.optimizer_state = {}
            yield RULE.fixed("left out the optimizer's state, as the model's layers changed")
        return
    # Keras 1.0 wrote the settings at the top of its JSON.
    stored = model.training_config or json.dumps(entry.get("compile_config") or entry)
    model.root.entry, model.optimizer_state = {}, {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        model.root.entry["compile_config"] = _compile_config(json.loads(stored), model)
    needed = upstream(value.node for value in model.graph.outputs)
    if unused := [
        node.name for node in model.graph.nodes if node not in needed and node.op == "AddLoss"
    ]:
        model.root.entry.pop("compile_config", None)
        yield RULE.fixed(
            f"left out the losses of add_loss, which Keras 3 lacks: {listed(unused)}", unused
        )
    if (model.has_optimizer_state or model.training_config) and not obstacles(model):
        is_compiled = "compile_config" in model.root.entry
        advice = (
            "Its settings and the loss are kept" if is_compiled else "Call compile() before fit()"
        )
        yield RULE.fixed(f"left out the optimizer's state, which Keras 3 cannot rebuild\n{advice}")


def _compile_config(stored: dict[str, Any], model: KerasModel) -> dict[str, Any]:
    """Return the settings in today's form. Raise `LookupError` if any is not Keras's own."""
    optimizer = stored.get("optimizer_config") or stored["optimizer"]
    kind = optimizer.get("class_name", optimizer.get("name")).rpartition(">")[2]
    config = optimizer.get("config", optimizer)
    config = {"learning_rate": config.get("lr"), **config}
    if config.get("decay") or not isinstance(config["learning_rate"], float):
        raise LookupError("a schedule")
    keys = f"{_SHARED_KEYS} {_OPTIMIZERS[kind]}".split()
    kept = {key: config[key] for key in keys if config.get(key) is not None}
    outputs = [value.node for value in model.graph.outputs]

    def by_output(setting: Any, default: Any) -> Any:
        if not isinstance(setting, dict) or "class_name" in setting:
            return setting
        return [setting.get(model.source_name(node), default) for node in outputs]

    losses = by_output(stored["loss"], None)
    return {
        "optimizer": {"module": "keras.optimizers", "class_name": kind, "config": kept},
        "loss": [*map(_loss, losses)] if isinstance(losses, list) else _loss(losses),
        "loss_weights": by_output(stored.get("loss_weights"), 1.0),
    }


def _loss(stored: Any) -> Any:
    match stored:
        case {"class_name": "function", "config": str(name)} | str(name) if name in _LOSSES.split():
            return name
        case {"class_name": kind, "config": config} if kind in _LOSS_CLASSES:
            kept = {key: config[key] for key in _LOSS_KEYS if key in config}
            return {"module": "keras.losses", "class_name": kind, "config": kept}
    raise LookupError("a loss of the user's")
