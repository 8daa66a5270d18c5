"""Turn a Lambda's marshalled code into a list of instructions. xdis reads it; nothing runs it."""

import base64
import binascii
import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdis.magics import magic2int, magics
from xdis.op_imports import get_opcode_module
from xdis.unmarshal import load_code
from xdis.version_info import PythonImplementation

from modelfix.validation.child import ChildError

# A file does not record its Python, so each is tried.
PYTHONS = [(2, 7), *((3, minor) for minor in range(5, 14))]
# These change nothing on a stack that holds no NULL markers.
IDLE = {"CACHE", "RESUME", "PRECALL", "PUSH_NULL", "NOP", "COPY_FREE_VARS", "TO_BOOL"}
BINARY_OPS = "ADD AND FLOOR_DIVIDE LSHIFT MATRIX_MULTIPLY MULTIPLY MODULO OR POWER RSHIFT"
BINARY_OPS += " SUBTRACT TRUE_DIVIDE XOR"
COMPARISONS = ["<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not"]
SYNONYMS = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_DEREF": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "CALL_METHOD": "CALL",
    "CALL_FUNCTION": "CALL",
    "CALL_FUNCTION_KW": "CALL_KW",
    "JUMP_ABSOLUTE": "JUMP_FORWARD",
}


class Instruction(NamedTuple):
    """An instruction in terms that all Pythons share. A jump's argument is an index in the list."""

    name: str
    argument: Any = None


@dataclass(frozen=True)
class Program:
    """A function's instructions, and the names of its parameters and of its closure's variables."""

    instructions: tuple[Instruction, ...]
    parameters: tuple[str, ...]
    closure: tuple[str, ...]


def read_program(text: str, known: frozenset[str]) -> Program:
    """Return the one program that the text can be, among those made of `known` instructions."""
    try:
        raw = base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        raw = text.encode("raw_unicode_escape")
    found: list[Program] = []
    for python in PYTHONS:
        # Under another Python's layout the bytes are noise, on which xdis fails in many ways.
        with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
            program = _program(raw, python)
            if {each.name for each in program.instructions} <= known and program not in found:
                found.append(program)
    if len(found) != 1:
        raise ChildError("its code uses more of Python than the reference translates")
    return found[0]


def _program(raw: bytes, python: tuple[int, int]) -> Program:
    stream = _Bounded(raw)
    code = load_code(stream, magic2int(magics["{}.{}".format(*python)]), code_objects={})
    if stream.read() or not _has_line_table_of(code, python):
        raise ValueError("another Python wrote this")
    steps = [*_steps(code, python)]
    index_at: dict[int, int] = {}
    for index, (offset, _) in enumerate(steps):
        index_at.setdefault(offset, index)
    instructions = tuple(
        Instruction(name, index_at[argument] if "JUMP" in name else argument)
        for _, (name, argument) in steps
    )
    if instructions[-1].name != "RETURN_VALUE":
        raise ValueError("a function ends by returning")
    parameters = code.co_varnames[: code.co_argcount]
    return Program(instructions, tuple(map(_plain, parameters)), _plain(code.co_freevars))


class _Bounded(io.BytesIO):
    """A stream that fails on a short read, so that a length made of noise ends the attempt."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size is not None and size != -1 and len(data) != size:
            raise EOFError
        return data


def _has_line_table_of(code: Any, python: tuple[int, int]) -> bool:
    """Tell 3.10 from 3.8 and 3.9, whose jumps count otherwise. Only its table spans the code."""
    if not (3, 8) <= python <= (3, 10):
        return True
    table = code.co_linetable if python == (3, 10) else code.co_lnotab
    return (sum(_octets(table)[::2]) == len(code.co_code)) == (python == (3, 10))


def _octets(value: Any) -> bytes:
    return value.encode("latin-1") if isinstance(value, str) else bytes(value)


def _steps(code: Any, python: tuple[int, int]) -> Iterator[tuple[int, Instruction]]:
    """Yield each instruction with its offset. A jump's argument is still an offset."""
    table = get_opcode_module(python, PythonImplementation.CPython)
    octets, offset = _octets(code.co_code), 0
    while offset < len(octets):
        start, opcode = offset, octets[offset]
        width = 2 if python >= (3, 6) else 3 if opcode >= table.HAVE_ARGUMENT else 1
        number = int.from_bytes(octets[start + 1 : start + width], "little")
        name, offset = table.opname[opcode], start + width
        while python >= (3, 11) and octets[offset : offset + 1] == b"\0":
            offset += 2
        # 3.11 and 3.12 share these opcodes, read them otherwise, and differ in their caches.
        caches = {"LOAD_ATTR": (4, 9), "COMPARE_OP": (2, 1), "CALL": (4, 3)}.get(name)
        if caches and python >= (3, 11) and offset - start != 2 + 2 * caches[python > (3, 11)]:
            raise ValueError("another Python wrote this")
        if "JUMP" in name:
            number *= 2 if python >= (3, 10) else 1
            number += offset if opcode in table.hasjrel else 0
        for instruction in _in_shared_terms(name, number, code, python):
            yield start, instruction


def _in_shared_terms(
    name: str, number: int, code: Any, python: tuple[int, int]
) -> list[Instruction]:
    local_names = [*code.co_varnames, *code.co_cellvars, *code.co_freevars]
    if name in IDLE:
        return [Instruction("NOP")]
    if name in ("CALL_FUNCTION", "CALL_FUNCTION_KW") and python < (3, 6):
        return [Instruction(f"{name}_WITH_PAIRS", divmod(number, 256))]
    if name == "LOAD_DEREF" and python < (3, 11):
        number += len(code.co_varnames)
    if (name, python >= (3, 11)) == ("LOAD_GLOBAL", True) or (
        name == "LOAD_ATTR" and python >= (3, 12)
    ):
        number >>= 1
    name = SYNONYMS.get(name, name).replace("INPLACE_", "BINARY_").replace("_FORWARD_IF", "_IF")
    match name:
        case "LOAD_CONST" | "KW_NAMES":
            return [Instruction(name, _plain(code.co_consts[number]))]
        case "RETURN_CONST":
            value = _plain(code.co_consts[number])
            return [Instruction("LOAD_CONST", value), Instruction("RETURN_VALUE")]
        case "LOAD_GLOBAL" | "LOAD_ATTR" | "IMPORT_NAME" | "IMPORT_FROM":
            return [Instruction(name, _plain(code.co_names[number]))]
        case "LOAD_FAST" | "STORE_FAST":
            return [Instruction(name, _plain(local_names[number]))]
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
            halves = zip(name.split("_")[::2], divmod(number, 16), strict=True)
            return [Instruction(f"{verb}_FAST", _plain(local_names[n])) for verb, n in halves]
        case "BINARY_OP":
            return [Instruction(f"BINARY_{BINARY_OPS.split()[number % 13]}")]
        case "COMPARE_OP":
            shift = 5 if python >= (3, 13) else 4 if python == (3, 12) else 0
            return [Instruction(name, COMPARISONS[number >> shift])]
        case "IS_OP":
            return [Instruction("COMPARE_OP", "is not" if number else "is")]
    has_number = name.startswith(("BUILD_", "CALL", "UNPACK_", "LIST_", "SWAP")) or "JUMP" in name
    return [Instruction(name, number if has_number else None)]


def _plain(value: Any) -> Any:
    """Return a constant in Python's own types. xdis has its own for Python 2's."""
    if value is None or value is Ellipsis or isinstance(value, bool | float):
        return value
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, str | bytes):
        value = getattr(value, "value", value)
        return value.decode(errors="replace") if isinstance(value, bytes) else str.__str__(value)
    raise ValueError("the function defines another")
