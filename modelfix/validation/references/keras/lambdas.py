"""Follow a Lambda's instructions on tensors. Only arithmetic and listed functions are within reach.

Jumps go forward only, so each instruction is followed at most once.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from modelfix.validation.child import ChildError
from modelfix.validation.references.keras.bytecode import Program, read_program
from modelfix.validation.references.keras.functions import Library, Name

LONGEST_LIST = 2**16


def _multiply(a: Any, b: Any) -> Any:
    for items, count in ((a, b), (b, a)):
        if isinstance(items, list | tuple | str) and len(items) * count > LONGEST_LIST:
            raise ChildError("it builds too long a list")
    return a * b


def _power(a: Any, b: Any) -> Any:
    # Python's integers have no largest value.
    return int(float(a) ** b) if isinstance(a, int) and isinstance(b, int) and b >= 0 else a**b


def _divide_as_python2(a: Any, b: Any) -> Any:
    return a // b if isinstance(a, int) and isinstance(b, int) else a / b


BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "BINARY_ADD": operator.add,
    "BINARY_SUBTRACT": operator.sub,
    "BINARY_MULTIPLY": _multiply,
    "BINARY_MATRIX_MULTIPLY": operator.matmul,
    "BINARY_TRUE_DIVIDE": operator.truediv,
    "BINARY_DIVIDE": _divide_as_python2,
    "BINARY_FLOOR_DIVIDE": operator.floordiv,
    "BINARY_MODULO": operator.mod,
    "BINARY_POWER": _power,
    "BINARY_AND": operator.and_,
    "BINARY_OR": operator.or_,
    "BINARY_SUBSCR": operator.getitem,
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_POSITIVE": lambda x: x,
    "UNARY_INVERT": operator.invert,
    "UNARY_NOT": operator.not_,
}
COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "is": operator.is_,
    "is not": operator.is_not,
}
JUMPS: dict[str, Callable[[Any], bool]] = {
    "POP_JUMP_IF_TRUE": bool,
    "POP_JUMP_IF_FALSE": operator.not_,
    "POP_JUMP_IF_NONE": lambda x: x is None,
    "POP_JUMP_IF_NOT_NONE": lambda x: x is not None,
}
OTHERS = """
    BINARY_SLICE BUILD_LIST BUILD_SLICE BUILD_TUPLE CALL CALL_FUNCTION_WITH_PAIRS CALL_KW
    COMPARE_OP IMPORT_FROM IMPORT_NAME JUMP_FORWARD KW_NAMES LIST_EXTEND LOAD_ATTR LOAD_CONST
    LOAD_FAST LOAD_GLOBAL NOP POP_TOP RETURN_VALUE ROT_THREE ROT_TWO SLICE+0 SLICE+1 SLICE+2
    SLICE+3 STORE_FAST SWAP UNPACK_SEQUENCE
"""
KNOWN = frozenset([*BINARY, *UNARY, *JUMPS, *OTHERS.split()])


def translate(stored: Any, library: Library) -> Callable[..., Any]:
    """Return a function for a Lambda's stored `[code, defaults, closure]`."""
    parts: list[Any] = [stored, None, None] if isinstance(stored, str) else stored
    code, defaults, closure = parts
    program = read_program(code, KNOWN)
    given = dict(zip(program.parameters[::-1], (defaults or [])[::-1], strict=False))
    given |= dict(zip(program.closure, closure or [], strict=False))

    def function(inputs: Any, mask: Any = None, training: Any = None, **arguments: Any) -> Any:
        offered = {"mask": mask, "training": training}
        variables = given | {name: offered[name] for name in offered.keys() & program.parameters}
        return _Frame(library, variables | arguments | {program.parameters[0]: inputs}).run(program)

    return function


class _Frame:
    """The stack and the variables of one call."""

    def __init__(self, library: Library, variables: Mapping[str, Any]) -> None:
        self._library, self._variables = library, dict(variables)
        self._stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()

    def run(self, program: Program) -> Any:
        next_index = 0
        for index, (name, argument) in enumerate(program.instructions):
            if index < next_index:
                continue
            if name == "RETURN_VALUE":
                return self._value()
            if "JUMP" not in name:
                self._follow(name, argument)
            elif argument <= index:
                break
            elif name == "JUMP_FORWARD" or JUMPS[name](self._value()):
                next_index = argument
        raise ChildError("its code has a loop")

    def _value(self) -> Any:
        return self._library.value_of(self._stack.pop())

    def _values(self, count: int) -> list[Any]:
        return [self._value() for _ in range(count)][::-1]

    def _follow(self, name: str, argument: Any) -> None:
        stack, push = self._stack, self._stack.append
        match name:
            case _ if name in BINARY:
                push(BINARY[name](*self._values(2)))
            case _ if name in UNARY:
                push(UNARY[name](self._value()))
            case "COMPARE_OP":
                push(COMPARE[argument](*self._values(2)))
            case "LOAD_CONST":
                push(argument)
            case "LOAD_FAST":
                push(self._variables[argument])
            case "STORE_FAST":
                self._variables[argument] = stack.pop()
            case "LOAD_GLOBAL":
                push(self._library.global_named(argument))
            case "LOAD_ATTR":
                push(self._library.attribute(stack.pop(), argument))
            case "IMPORT_NAME":
                _, members = self._values(2)
                push(Name(argument if members else argument.partition(".")[0]))
            case "IMPORT_FROM":
                push(self._library.attribute(stack[-1], argument))
            case "POP_TOP":
                stack.pop()
            case "BUILD_TUPLE":
                push(tuple(self._values(argument)))
            case "BUILD_LIST":
                push(self._values(argument))
            case "LIST_EXTEND":
                head, tail = self._values(2)
                push([*head, *tail])
            case "BUILD_SLICE":
                push(slice(*self._values(argument)))
            case "BINARY_SLICE" | "SLICE+0" | "SLICE+1" | "SLICE+2" | "SLICE+3":
                stop = None if name[-1] in "01" else self._value()
                start = None if name[-1] in "02" else self._value()
                push(self._value()[start:stop])
            case "UNPACK_SEQUENCE":
                items = self._value()
                stack += [items[index] for index in reversed(range(argument))]
            case "ROT_TWO" | "SWAP":
                depth = argument or 2
                stack[-1], stack[-depth] = stack[-depth], stack[-1]
            case "ROT_THREE":
                stack.insert(-2, stack.pop())
            case "KW_NAMES":
                self._keywords = argument
            case "CALL" | "CALL_KW":
                names = stack.pop() if name == "CALL_KW" else self._keywords
                self._keywords = ()
                keywords = dict(zip(names, self._values(len(names)), strict=True))
                self._call(argument - len(names), keywords)
            case "CALL_FUNCTION_WITH_PAIRS":
                pairs = self._values(2 * argument[0])
                self._call(argument[1], dict(zip(pairs[::2], pairs[1::2], strict=True)))

    def _call(self, count: int, keywords: dict[str, Any]) -> None:
        positional = self._values(count)
        self._stack.append(self._library.call(self._stack.pop(), positional, keywords))
