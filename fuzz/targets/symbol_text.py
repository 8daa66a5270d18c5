"""Any bytes as a symbol file: it is refused, or what is written back reads the same."""

from pathlib import Path

from fuzz.support import SAMPLES
from modelfix.core.findings import Refusal
from modelfix.formats.mxnet.importer.symbol import read_symbol
from modelfix.formats.mxnet.importer.symbol_writer import symbol_bytes

SEEDS = [
    (SAMPLES / "twins-symbol.json").read_bytes(),
    b'{"nodes":[{"op":"null","name":"x"},{"op":"BatchNorm","name":"b","param":{"eps":"1"},'
    b'"inputs":[[0,0],[0,0],[0,0]],"control_deps":[0]}],"heads":[[1,0]]}',
    b'{"nodes":[{"op":"_cond","name":"\\u00e9","attr":{"a":"\\ud83d\\ude00"},"subgraphs":[{"nodes":'
    b'[{"op":"null","name":"x"}],"heads":[[0,0,0]]}]}],"node_row_ptr":[0,1],"heads":[[0,0,0]]}',
]


def attempt(data: bytes, folder: Path) -> None:
    path = folder / "model.json"
    path.write_bytes(data)
    try:
        graph = read_symbol(path)
    except Refusal:
        return
    written = symbol_bytes(graph)
    path.write_bytes(written)
    assert symbol_bytes(read_symbol(path)) == written
