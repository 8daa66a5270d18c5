"""Port mpi4py where it is used beside Horovod.

It cannot stay, because under the target's launcher each process would be an MPI world of its own.
"""

import libcst as cst

from modelfix.migration.edits import Port
from modelfix.migration.helpers import mpi_names, world_members
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.python.code import Code
from modelfix.migration.python.imports import Imports, NewImport
from modelfix.migration.python.mpi_uses import WORLD, MpiUses, Path, Use
from modelfix.migration.python.variables import (
    accesses,
    from_module,
    import_statements,
    imported_variables,
)
from modelfix.migration.rules import NO_EQUIVALENT, at

_INSTEAD = {"Bcast": "bcast", "Gather": "gather", "Allgather": "allgather"}
_INSTEAD |= {"Allreduce": "allreduce", "Reduce": "reduce", "Scatter": "scatter"}


def port_mpi(code: Code, front: FrontEnd, port: Port, imports: Imports) -> None:
    """Import mpi4py's names from the helper module, and report the uses that it cannot serve.

    The helper module takes the place of both the package and its `MPI` module.
    """
    followed, uses = MpiUses(code), list[Use]()
    for variable in imported_variables(code, "mpi4py"):
        uses += followed.of(variable)
        for binding in variable.bindings:
            if not _is_offered(binding.path):
                uses.append((binding.path, binding.alias))
            member = binding.value[-1] if len(binding.value) > 1 else None
            new = NewImport(front.helper, member, variable.name)
            imports.replace(binding.statement, binding.alias, new)
            port.need(front, "MPI", "COMM_WORLD", *mpi_names() & {*binding.value})
    for statement in import_statements(code):
        module = from_module(statement)
        if isinstance(statement.names, cst.ImportStar) and module[0] == "mpi4py":
            # mpi4py's names start with a capital. Those that the file never binds may be from here.
            unbound = (name for name, scope in accesses(code) if not scope[name.value])
            free = [name for name in unbound if name.value[0].isupper()]
            for name in free:
                uses += followed.starting_at((*module, name.value), [name])
            names = sorted(mpi_names() & {name.value for name in free} | {"COMM_WORLD"})
            imports.replace(
                statement, statement.names, *(NewImport(front.helper, n) for n in names)
            )
            port.need(front, *names)
            followed.carriers.update(names)
    for path, node in uses:
        if path == WORLD and _is_given_to_init(code, node):
            continue
        if len(path) > 1 and path != WORLD[: len(path)] and _is_offered(path):
            port.need(front, *mpi_names() & {*path[:3]})
        else:
            port.findings.append(at(NO_EQUIVALENT, code.line(node), _lack(code, front, path, node)))
    port.mpi_carriers |= followed.carriers


def _is_offered(path: Path) -> bool:
    if path[:3] == WORLD:
        return len(path) == 3 or path[3] in world_members()
    if path[:2] == WORLD[:2]:
        return len(path) == 2 or path[2] in mpi_names()
    return len(path) == 1 or path[1] == "rc"


def _is_given_to_init(code: Code, node: cst.CSTNode) -> bool:
    argument = code.parents[node]
    call = code.parents[argument] if isinstance(argument, cst.Arg) else None
    if not isinstance(call, cst.Call):
        return False
    function = code.spelling(call.func)
    names = {variable.name for variable in imported_variables(code, "horovod")}
    return function.rpartition(".")[2] == "init" and function.partition(".")[0] in names


def _lack(code: Code, front: FrontEnd, path: Path, node: cst.CSTNode) -> str:
    if path == WORLD[: len(path)]:
        return (
            f"{code.spelling(node)} is passed to code that may need MPI\n"
            "Call its methods in this file, and run migrate again."
        )
    instead = f"COMM_WORLD.{_INSTEAD[path[-1]]}" if path[-1] in _INSTEAD else "Horovod's own calls"
    return (
        f"{code.spelling(node)} needs MPI, which {front.launcher} does not start\n"
        f"Use {instead}, and run migrate again."
    )
