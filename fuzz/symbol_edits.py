"""Well-formed JSON that says odd things: repair may refuse it, but must foresee it.

Byte mutations seldom get past the JSON parser, so here each four bytes are one edit to a sample.
"""

import json
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import modelfix
from modelfix.core.faults import INTERNAL_ERROR
from modelfix.formats.mxnet.operators.families import LOWERINGS

SAMPLES = Path(__file__).parents[1] / "samples"
MODELS = (("scopes-symbol.json", "scopes-0000.params"), ("model.json", "model.params"))
SEEDS = [b"\0", b"\1", bytes(range(13))]
MOST_EDITS = 6

_VALUES: list[Any] = [
    *(None, True, -1, 0, 1, 2, 3, 7, 2**70, 0.5, [], [0], [0, 0], [[0, 0]], {}, {"a": "1"}),
    *("", "0", "-1", "1", "2", "²", "9" * 12, "9" * 5000, "nan", "None", "True", "\ud800", "\0"),
    *("()", "(0, 0)", "(-1,)", "(1, 2, 3)", "(", "null", "data", "label", "a_weight", "float16"),
]
_OPERATORS = sorted(LOWERINGS)
_FIELDS = ("__shape__", "__dtype__", "num_outputs", "axis", "subgraphs", "control_deps", "attrs")


def attempt(data: bytes, folder: Path) -> None:
    graph, weights = MODELS[sum(data[:1]) % len(MODELS)]
    document = json.loads((SAMPLES / graph).read_bytes())
    edits = data[1 : 1 + 4 * MOST_EDITS]
    for where, how, what in struct.iter_unpack("<HBB", edits[: len(edits) // 4 * 4]):
        _edit(document, where, how, what)
    (folder / "model.json").write_text(json.dumps(document))
    shutil.rmtree(folder / "out", ignore_errors=True)
    (report,) = modelfix.repair(
        folder / "model.json", params=SAMPLES / weights, out_dir=folder / "out", validate=False
    ).models
    assert INTERNAL_ERROR.code not in {finding.code for finding in report.findings}, report.findings


def _edit(document: Any, where: int, how: int, what: int) -> None:
    places = list(_places(document))
    if not places:
        return
    holder, key = places[where % len(places)]
    value = json.loads(json.dumps(_VALUES[what % len(_VALUES)]))
    if how % 4 == 0:
        del holder[key]
    elif how % 4 == 1 and isinstance(holder, dict):
        holder[_FIELDS[how // 4 % len(_FIELDS)]] = value
    elif how % 4 == 2 and isinstance(holder, dict) and "op" in holder:
        holder |= {"op": _OPERATORS[(how // 4 * 256 + what) % len(_OPERATORS)], "attrs": {}}
    else:
        holder[key] = value


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(holder, dict | list):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            yield from _places(holder[key])
