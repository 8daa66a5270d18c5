"""Read marshalled Python code with xdis. The file does not say which Python wrote it."""

import base64
import binascii
import io
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NamedTuple

Version = tuple[int, int]

# A code object starts with some counts and then its instructions, which are a string. So the place
# of that string's tag narrows down the Python.
_VERSIONS_BY_TAG_PLACE: dict[int, list[Version]] = {
    17: [(2, 7)],
    21: [(3, 6), (3, 7), (3, 5), (3, 4), (3, 11), (3, 12), (3, 13), (3, 14)],
    25: [(3, 8), (3, 9), (3, 10)],
}
_LONGEST_CODE = 2**16
_VARIABLE_ARGUMENTS = 0x04 | 0x08


class Instruction(NamedTuple):
    name: str
    number: int
    value: Any


class Code(NamedTuple):
    """A function's code, as one Python would read it."""

    version: Version
    name: str
    parameters: tuple[str, ...]
    has_variable_parameters: bool
    free_names: tuple[str, ...]
    # The global names and attributes that it uses.
    names: tuple[str, ...]
    # By their offsets, which are the values of the jumps.
    instructions: dict[int, Instruction]


def readings(text: str) -> Iterator[Code]:
    """Yield the code as each Python reads it that could have written it."""
    try:
        raw = base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        raw = text.encode("raw_unicode_escape", "replace")  # Before Keras 2.1.
    if len(raw) > _LONGEST_CODE or raw[:1] not in (b"c", b"\xe3"):
        return
    for place, versions in _VERSIONS_BY_TAG_PLACE.items():
        if raw[place : place + 1] in (b"s", b"\xf3"):
            yield from filter(None, (_read(raw, version) for version in versions))


def _read(raw: bytes, version: Version) -> Code | None:
    import xdis

    stream, printed = io.BytesIO(raw), io.StringIO()
    # xdis prints, and raises whatever it runs into, when the bytes are of another version.
    with redirect_stdout(printed), redirect_stderr(printed):
        try:
            magic = xdis.magics.magic2int(xdis.magics.by_version["{}.{}".format(*version)])
            code = xdis.unmarshal.load_code(stream, magic, code_objects={})
            table = xdis.get_opcode(version, xdis.version_info.PythonImplementation.CPython)
            instructions = {
                each.offset: Instruction(each.opname, each.arg or 0, _constant(each.argval))
                for each in xdis.Bytecode(code, table)
            }
            result = Code(
                version,
                str(code.co_name),
                tuple(map(str, code.co_varnames[: code.co_argcount])),
                bool(code.co_flags & _VARIABLE_ARGUMENTS),
                tuple(map(str, code.co_freevars)),
                tuple(map(str, code.co_names)),
                instructions,
            )
        except Exception:
            return None
    is_whole = stream.tell() == len(raw) and bool(instructions)
    has_unknown = any(each.name.startswith("<") for each in instructions.values())
    return result if is_whole and not has_unknown else None


def _constant(value: Any) -> Any:
    """Return a constant as a plain value. xdis has classes of its own for Python 2's."""
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    if isinstance(value, str):
        inner = getattr(value, "value", value)
        return inner.decode() if isinstance(inner, bytes) else str(inner)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value
