"""Find the files of a SavedModel that a repair copies as they are, such as its assets."""

import os
from pathlib import Path

from modelfix.core.faults import FOREIGN_LINK, NOT_A_MODEL
from modelfix.core.files import why_no_file
from modelfix.core.findings import Refusal
from modelfix.core.links import refuse_foreign_links

FINGERPRINT = "fingerprint.pb"
_NAMES = ("assets", "assets.extra", "keras_metadata.pb", FINGERPRINT)


def extra_files(graph: Path) -> list[Path]:
    """Return those files, given `saved_model.pb`. Raise `Refusal` if one cannot be copied."""
    paths = [graph.with_name(name) for name in _NAMES if os.path.lexists(graph.with_name(name))]
    entered: dict[Path, Path] = {}
    # The list grows while it is walked. Each folder is judged before it is entered.
    for path in paths:
        refuse_foreign_links(graph, [path])
        if why := why_no_file(path):
            raise Refusal(NOT_A_MODEL.unfixed(f"{why}\nCopy or download the model again"))
        if path.is_dir():
            if (first := entered.setdefault(path.resolve(), path)) != path:
                message = f"a link makes {path} the same folder as {first}\nRemove it, or copy that"
                raise Refusal(FOREIGN_LINK.unfixed(message))
            paths += sorted(path.iterdir())
    return sorted(path for path in paths if path.is_file())
