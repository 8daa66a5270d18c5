"""Apply the limits to a model as it would be with each nested model in line at each call."""

from modelfix.core.inlining import Body, check_inlined
from modelfix.formats.keras.graph.records import Layer, layer_of


def check_size(root: Layer, owner: str) -> None:
    """Raise `Refusal` if the model is past a limit. A layer counts once for each of its calls."""
    assert root.body
    main = _body(root)
    main.nodes += len(root.body.variables)  # A nested model's inputs are its caller's tensors.
    check_inlined(main, _body, owner, "nested models")


def _body(holder: Layer) -> Body[Layer]:
    """Return the nodes of a model, or the layers in a wrapper, as those of a function."""
    nodes = holder.body.nodes if holder.body else []
    layers = [*(layer_of(node) for node in nodes if not node.is_variable), *holder.inner.values()]
    return Body(len(layers), calls=[(layer, 0) for layer in layers if layer.body or layer.inner])
