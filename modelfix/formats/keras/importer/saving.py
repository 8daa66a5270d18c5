"""Write a repaired model as a file that Keras 3 loads."""

from collections.abc import Iterable

from modelfix.formats.keras.graph.model import KerasModel


def saved_files(model: KerasModel) -> dict[str, Iterable[bytes]]:
    """Return the repaired model's files, each as its name and a stream of bytes."""
    return {}
