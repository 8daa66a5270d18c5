"""Any text as a flag's value: it is a usage error, or a finding that modelfix foresaw."""

from contextlib import suppress
from pathlib import Path

import modelfix
from fuzz.support import SAMPLES, require_foreseen
from modelfix.core.flags import parse_constants, parse_pairs

SEEDS = [
    *(
        b"idata0=N,3,H,64:float32",
        b"idata1=(1,3,?,-1)",
        b"onet_distance:0",
        b"onet_distance_output",
    ),
    *(b"sdata0=0.5", b"sdata1=[[[[1,2]]]]", b"sdata0=false\nidata0=1,3,9,9", b"rnet=top"),
    *(b"knet_tower=a", b"pscope", b"xMF101"),
]


def attempt(data: bytes, folder: Path) -> None:
    """Run `check` with one flag for each line of `data`. Its first letter says which."""
    lines = data.decode(errors="surrogateescape").splitlines()

    def given(letter: str) -> list[str]:
        return [line[1:] for line in lines if line.startswith(letter)]

    with suppress(modelfix.UsageError):
        (report,) = modelfix.check(
            SAMPLES / "model.json",
            inputs=given("i"),
            outputs=given("o"),
            constants=parse_constants(given("s")),
            rename=parse_pairs("--rename", given("r")),
            rename_keys=parse_pairs("--rename-key", given("k")),
            prefix="".join(given("p")),
            ignore=given("x"),
            debug=True,
        ).models
        require_foreseen(report.findings)
