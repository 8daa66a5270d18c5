"""Put into a lookup layer's config the vocabulary that `adapt` gave it, which a zip keeps apart."""

from collections.abc import Iterable

from modelfix.core.faults import BROKEN_WEIGHTS
from modelfix.core.findings import Refusal
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.importer.documents import Documents, read_beside

_LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")


def read_vocabularies(layers: Iterable[Layer], documents: Documents) -> None:
    """Fill in `vocabulary` and `idf_weights` wherever the files have them."""
    for layer in layers:
        config, folder = layer.config, layer.stored_at
        if layer.class_name not in _LOOKUPS or not isinstance(config.get("vocabulary"), str | None):
            continue
        name = f"assets/{folder}vocabulary.txt"
        if (content := read_beside(documents, name)) is None:
            continue
        try:
            words = content.decode().replace("\r\n", "\n").rstrip("\n").split("\n")
            config["vocabulary"] = [
                *map(int if layer.class_name == "IntegerLookup" else str, words)
            ]
        except ValueError as error:
            message = f"{name} is damaged: {error}\nDownload or save the model again"
            raise Refusal(BROKEN_WEIGHTS.unfixed(message)) from None
        if weights := documents.store.weight(f"{folder}vars/idf_weights", name):
            config["idf_weights"] = weights.array()[: len(words)].tolist()
