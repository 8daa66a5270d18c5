"""Say that an older file is written anew, in the format of Keras 3."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.keras3 import obstacles
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.importer import locate
from modelfix.transforms.steps import step

RULE = Rule(
    "MF141",
    "old-file-format",
    """The model is not in the `.keras` format of Keras 3, which reads other files only in part.

It fails on a Sequential that is stored as a list, on nested models, on JSON and zips of Keras 2,
on HDF5 under another suffix, and on operations in its own HDF5 files. The repaired model is a
`.keras` zip. That has its weights by position, so scopes in their names, such as `tower_0/`,
go.""",
    severity="warning",
)


@step(RULE, order=920)
def report_format(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Yield a finding unless the source is a zip of Keras 3, or no repaired file is written."""
    is_current = model.release.major > 2 and locate.container_of(model.path) == "zip"
    if is_current or obstacles(model):
        return
    version = ".".join(map(str, model.release.version))
    message = f"wrote this model of Keras {version} in the .keras format of Keras 3"
    paths = [weight.stored_key.split("/") for weight in model.weights]
    scopes = {path[0] for path in paths}
    names = {node.origin.name.split("/")[0] for node in model.graph.nodes if node.origin}
    if (
        len(scopes) == 1
        and all(len(path) > 2 for path in paths)
        and not scopes & {*names, "layers"}
    ):
        message += f"\nIts weights lose the scope {listed([*scopes])}/"
    yield RULE.fixed(message)
