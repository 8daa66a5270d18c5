"""Keep what the preprocessing layers of Keras 2 gave."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF169",
    "preprocessing-layers",
    """A preprocessing layer gives something else in Keras 3 than it did in Keras 2.

At inference, RandomCrop resized the largest central crop, and now only crops. modelfix puts a
Resizing in its place, so training no longer crops at random. Discretization gave int64 and now
gives int32, and a lookup's counts were floats and now are integers. modelfix casts them.""",
)

_LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")


@step(RULE, order=320)
def keep_preprocessing(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Replace or cast each layer whose result changed, and yield a finding."""
    if model.release.major != 2:
        return
    names = rewrite(model, _old_type, _cast)
    # No installed Keras computes an earlier RandomCrop, so nothing could prove its repair.
    if model.release.version >= (2, 8):
        names += rewrite(model, lambda node: node.op == "RandomCrop", _resized)
    if names:
        yield RULE.fixed(f"kept what Keras 2 gave in {listed(names)}", names)


def _old_type(node: Node) -> str | None:
    """Return the type of a call's result in Keras 2, if it has another in Keras 3."""
    config = layer_of(node).config
    mode = config.get("output_mode", "int")
    if node.op == "Discretization" and mode == "int":
        return "int64"
    if node.op in _LOOKUPS and mode in ("one_hot", "multi_hot", "binary", "count"):
        return str(config.get("dtype", "float32"))
    return None


def _cast(draft: Draft) -> Value:
    result = draft.call(draft.old, "uncast", *draft.args, **draft.kwargs)
    return draft.op("Cast", result, dtype=_old_type(draft.node))


def _resized(draft: Draft) -> Value:
    sizes = {key: draft.old.config.get(key) for key in ("height", "width")}
    return draft.layer("Resizing", "resizing", draft.args[0], crop_to_aspect_ratio=True, **sizes)
