"""An MXNet symbol that is sound JSON and says odd things: repair may refuse it, but foresees it."""

import copy
import json
from pathlib import Path
from typing import Any

from fuzz.edits import VALUES, chosen, edits_in, places_in
from fuzz.support import SAMPLES, repair
from modelfix.formats.mxnet.operators.families import LOWERINGS

MODELS = (("scopes-symbol.json", "scopes-0000.params"), ("model.json", "model.params"))
SEEDS: list[bytes] = []

_VALUES = [
    *VALUES,
    *("()", "(0, 0)", "(-1,)", "(1, 2, 3)", "(", "null", "data", "label", "a_weight", "float16"),
]
_OPERATORS = sorted(LOWERINGS)
_FIELDS = ("__shape__", "__dtype__", "num_outputs", "axis", "subgraphs", "control_deps", "attrs")


def attempt(data: bytes, folder: Path) -> None:
    graph, weights = chosen(MODELS, sum(data[:1]))
    document = json.loads((SAMPLES / graph).read_bytes())
    for edit in edits_in(data):
        _edit(document, *edit)
    (folder / "model.json").write_text(json.dumps(document))
    repair(folder / "model.json", params=SAMPLES / weights)


def _edit(document: Any, where: int, how: int, what: int) -> None:
    if not (places := [*places_in(document)]):
        return
    holder, key = chosen(places, where)
    value = copy.deepcopy(chosen(_VALUES, what))
    if how % 4 == 0:
        del holder[key]
    elif how % 4 == 1 and isinstance(holder, dict):
        holder[chosen(_FIELDS, how // 4)] = value
    elif how % 4 == 2 and isinstance(holder, dict) and "op" in holder:
        holder |= {"op": chosen(_OPERATORS, how // 4 * 256 + what), "attrs": {}}
    else:
        holder[key] = value
