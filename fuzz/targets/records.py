"""Edits to the records in an output folder: a later repair takes them, or refuses the folder."""

import json
from pathlib import Path

import modelfix
from fuzz.edits import chosen, edit_json, edits_in
from fuzz.support import SAMPLES
from modelfix.core.faults import INTERNAL_ERROR

SEEDS: list[bytes] = []


def attempt(data: bytes, folder: Path) -> None:
    def repair() -> modelfix.ModelReport:
        source = SAMPLES / "twins-symbol.json"
        return modelfix.repair(source, out_dir="out", onnx=False, resume=True, debug=True).models[0]

    repair()
    record = folder / "out" / chosen([".modelfix.json", ".twins.done"], sum(data[:1]))
    document = json.loads(record.read_bytes())
    for edit in edits_in(data):
        edit_json(document, *edit)
    record.write_text(json.dumps(document))
    findings = repair().findings
    assert INTERNAL_ERROR.code not in {finding.code for finding in findings}, findings
