"""Follow a function's instructions from its first to its return, with symbols for its tensors.

A branch is followed if it tests a plain value, and a loop never is.
Names are looked up in `library`, and never in a real module.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from modelfix.formats.keras.importer.code import library
from modelfix.formats.keras.importer.code.bytecode import Code, Instruction
from modelfix.formats.keras.importer.code.symbols import Slices, Symbol, Untranslatable

# They keep the interpreter's books. The NULL that marks a call is never put on this stack.
_SKIPPED = (
    *("CACHE", "NOP", "RESUME", "PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "EXTENDED_ARG"),
    *("NOT_TAKEN", "TO_BOOL"),
)
# In the order of BINARY_OP's argument, which then has the same again for `+=` and the like.
_OPERATORS = {
    "ADD": "+",
    "AND": "&",
    "FLOOR_DIVIDE": "//",
    "LSHIFT": "<<",
    "MATRIX_MULTIPLY": "@",
    "MULTIPLY": "*",
    "MODULO": "%",
    "OR": "|",
    "POWER": "**",
    "RSHIFT": ">>",
    "SUBTRACT": "-",
    "TRUE_DIVIDE": "/",
    "XOR": "^",
}
_SUBSCRIPT = 2 * len(_OPERATORS)
_LONGEST_LIST = 2**12


def follow(code: Code, variables: Mapping[str, Any], closure: Sequence[Any]) -> Any:
    """Return what the function returns. Raise `Untranslatable` for what cannot be followed."""
    machine = _Machine(code, dict(variables), closure)
    target = 0
    for offset, instruction in code.instructions.items():
        if offset < target:
            continue
        if instruction.name in ("RETURN_VALUE", "RETURN_CONST"):
            if instruction.name == "RETURN_CONST" or len(machine.stack) != 1:
                break
            return machine.stack[0]
        if "JUMP" in instruction.name:
            if instruction.value not in code.instructions:
                raise IndexError("it jumps to no instruction")
            if instruction.value <= offset:
                raise Untranslatable("has the instruction of a loop")
            target = instruction.value if machine.takes(instruction.name) else 0
        elif instruction.name not in _SKIPPED:
            machine.step(instruction)
    raise Untranslatable("returns no tensor")


class _Machine:
    def __init__(self, code: Code, variables: dict[str, Any], closure: Sequence[Any]) -> None:
        self.stack: list[Any] = []
        self._code, self._variables, self._closure = code, variables, closure
        self._keywords: tuple[str, ...] = ()

    def step(self, instruction: Instruction) -> None:
        parts = self._variable, self._arithmetic, self._container, self._call, self._shuffle
        if not any(part(*instruction) for part in parts):
            if instruction.name in ("GET_ITER", "SETUP_LOOP"):
                raise Untranslatable("has a loop")
            if instruction.name in ("MAKE_FUNCTION", "MAKE_CELL", "LOAD_CLOSURE", "STORE_DEREF"):
                raise Untranslatable("defines a function, or has a comprehension")
            raise Untranslatable(f"has the instruction {instruction.name}")

    def takes(self, jump: str) -> bool:
        """Return whether a jump is taken, and pop its condition as that Python does."""
        if "_IF_" not in jump:
            return True
        condition, test = self.stack[-1], jump.partition("_IF_")[2].removesuffix("_OR_POP")
        if test in ("NONE", "NOT_NONE"):
            is_taken = library.is_same(condition, None) == (test == "NONE")
        else:
            is_taken = bool(condition) == (test == "TRUE")
        if jump.startswith("POP_") or not is_taken:
            self.stack.pop()
        return is_taken

    def _take(self, count: int) -> list[Any]:
        if count > len(self.stack):
            raise IndexError("the stack is empty")
        taken = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return taken

    def _variable(self, name: str, number: int, value: Any) -> bool:
        stack = self.stack
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(value if name == "LOAD_CONST" else number)
        elif "_FAST" in name and not name.startswith("DELETE") and "CLEAR" not in name:
            # Python 3.13 joins two of these into one instruction.
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            for verb, variable in zip(verbs, value if verbs[1:] else [value], strict=True):
                if verb == "LOAD":
                    stack.append(self._variables[variable])
                else:
                    self._variables[variable] = stack.pop()
        elif name == "LOAD_DEREF":
            names = self._code.free_names
            stack.append(self._closure[names.index(value) if names else number])
        elif name == "LOAD_GLOBAL":
            stack.append(library.global_named(value))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(library.attribute(stack.pop(), value))
        elif name == "IMPORT_NAME":
            _, wanted = self._take(2)
            stack.append(library.Name(value if wanted else value.partition(".")[0]))
        elif name == "IMPORT_FROM":
            stack.append(library.attribute(stack[-1], value))
        else:
            return False
        return True

    def _arithmetic(self, name: str, number: int, value: Any) -> bool:
        kind, _, operator = name.partition("_")
        if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and number == _SUBSCRIPT):
            result = library.item(*self._take(2))
        elif name == "BINARY_SLICE":
            whole, *bounds = self._take(3)
            result = library.item(whole, slice(*bounds))
        elif name.startswith("SLICE+"):
            stop, start = (self.stack.pop() if int(name[-1]) & bit else None for bit in (2, 1))
            result = library.item(self.stack.pop(), slice(start, stop))
        elif name == "BINARY_OP":
            result = library.binary(
                [*_OPERATORS.values()][number % len(_OPERATORS)], *self._take(2)
            )
        elif name == "IS_OP" or (name == "COMPARE_OP" and value in ("is", "is-not", "is not")):
            is_negated = number == 1 if name == "IS_OP" else value != "is"
            result = library.is_same(*self._take(2)) != is_negated
        elif name == "COMPARE_OP":
            result = library.binary(value, *self._take(2))
        elif name == "UNARY_NOT":
            result = not self.stack.pop()
        elif kind in ("BINARY", "INPLACE") and operator == "DIVIDE":  # Python 2's.
            operands = self._take(2)
            are_whole = all(isinstance(each, int) or library.is_size(each) for each in operands)
            result = library.binary("//" if are_whole else "/", *operands)
        elif kind in ("BINARY", "INPLACE") and operator in _OPERATORS:
            result = library.binary(_OPERATORS[operator], *self._take(2))
        elif name in ("UNARY_NEGATIVE", "UNARY_INVERT"):
            result = library.unary("-" if operator == "NEGATIVE" else "~", self.stack.pop())
        else:
            return False
        self.stack.append(result)
        return True

    def _container(self, name: str, number: int, value: Any) -> bool:
        stack = self.stack
        if name in ("BUILD_TUPLE", "BUILD_LIST"):
            stack.append((tuple if name == "BUILD_TUPLE" else list)(self._take(number)))
        elif name == "BUILD_SLICE":
            stack.append(slice(*self._take(number)))
        elif name == "LIST_APPEND":
            last = stack.pop()
            stack[-number].append(last)
        elif name == "LIST_EXTEND":
            more = stack.pop()
            stack[-number].extend(more)
            if len(stack[-number]) > _LONGEST_LIST:
                raise Untranslatable("makes too long a list")
        elif name == "UNPACK_SEQUENCE":
            whole = stack.pop()
            if not isinstance(whole, Symbol | Slices) and len(whole) != number:
                raise Untranslatable(f"unpacks {len(whole)} values into {number}")
            if number > _LONGEST_LIST:
                raise Untranslatable("makes too long a list")
            stack += [library.item(whole, index) for index in range(number)][::-1]
        else:
            return False
        return True

    def _call(self, name: str, number: int, value: Any) -> bool:
        keywords: dict[str, Any] = {}
        if name == "KW_NAMES":
            self._keywords = value
            return True
        if name == "CALL_FUNCTION" and self._code.version < (3, 6):
            pairs = self._take(2 * (number >> 8))
            keywords = dict(zip(pairs[::2], pairs[1::2], strict=True))
            args = self._take(number & 0xFF)
        elif name in ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION") or (
            name == "CALL_FUNCTION_KW" and self._code.version >= (3, 6)
        ):
            names = self.stack.pop() if name.endswith("KW") else self._keywords
            keywords = dict(zip(names, self._take(len(names)), strict=True))
            args, self._keywords = self._take(number - len(names)), ()
        elif name in ("CALL_FUNCTION_EX", "CALL_FUNCTION_VAR") and not number:
            args = [*self.stack.pop()]
        else:
            return False
        self.stack.append(library.called(self.stack.pop(), args, keywords))
        return True

    def _shuffle(self, name: str, number: int, value: Any) -> bool:
        stack = self.stack
        if name == "POP_TOP":
            stack.pop()
        elif name in ("DUP_TOP", "COPY"):
            stack.append(stack[-(number or 1)])
        elif name in ("ROT_TWO", "SWAP"):
            other = -(number or 2)
            stack[-1], stack[other] = stack[other], stack[-1]
        elif name == "ROT_THREE":
            stack.insert(-2, stack.pop())
        else:
            return False
        return True
