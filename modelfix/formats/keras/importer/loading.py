"""Load a Keras model from its files."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from modelfix.core.options import Options
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.release import Release
from modelfix.formats.keras.importer.architecture import read_architecture
from modelfix.formats.keras.importer.documents import Documents, read_documents
from modelfix.formats.keras.importer.keyed_weights import arrays_in, bind_keyed, is_keyed
from modelfix.formats.keras.importer.listed_weights import bind_listed
from modelfix.formats.keras.importer.namesakes import set_namesakes_apart
from modelfix.formats.keras.importer.releases import recorded_release, settle_release
from modelfix.formats.keras.importer.sizes import check_size
from modelfix.formats.keras.importer.supplied import supplied_names
from modelfix.formats.keras.importer.vocabularies import read_vocabularies


@dataclass(eq=False, kw_only=True)
class LoadedModel(KerasModel):
    """A model that can be written back."""

    def files(self) -> dict[str, Iterable[bytes]]:
        from modelfix.formats.keras.importer.saving import saved_files

        return saved_files(self)


def load(path: Path, options: Options) -> LoadedModel:
    """Return the model in a file. Its weights stay on disk. Raise `Refusal` if it is unreadable."""
    documents = read_documents(path, options.params)
    with closing(documents.store):
        return _model_in(documents, path, options)


def _model_in(documents: Documents, path: Path, options: Options) -> LoadedModel:
    supplied = supplied_names(options.custom_objects)
    root, routes = read_architecture(documents.architecture, path.name)
    check_size(root, path.name)
    store = documents.store
    assert root.body
    model = LoadedModel(
        path=path,
        graph=root.body,
        weights_path=None if documents.weights_path == path else documents.weights_path,
        root=root,
        release=Release((), False),
        routes=routes,
        training_config=documents.training_config,
        has_optimizer_state=bool(
            store.children("optimizer_weights") or store.children("optimizer/vars")
        ),
    )
    model.release = recorded_release(documents, model.layers())
    set_namesakes_apart(model, supplied)
    bind = bind_keyed if is_keyed(store) else bind_listed
    model.weights = [*dict.fromkeys(bind(root, store, model.release.major))]
    if bind is bind_keyed:
        model.optimizer_state = arrays_in(store, ["optimizer"])
        read_vocabularies(model.layers(), documents)
    model.further_sources = [*documents.further_sources, *filter(None, [options.custom_objects])]
    settle_release(model, documents, options)
    if holders := [layer for layer in model.layers() if layer.holds_code]:
        from modelfix.formats.keras.importer.code.layers import translate_layers

        translate_layers(model, holders, supplied)
    return model
