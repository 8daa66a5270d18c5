"""Report Python code that starts Horovod programs: by a launcher, or as a cloud job over MPI."""

import re
from collections.abc import Callable, Iterator

import libcst as cst

from modelfix.core.findings import Finding
from modelfix.migration.jobs.settings import mpi_job_advice
from modelfix.migration.launchers import ANY_LAUNCHER, is_horovods
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.syntax import Unparsable
from modelfix.migration.rules import HIDDEN_HOROVOD, LAUNCH_NOT_PORTED, at
from modelfix.migration.shell.programs import Program

_CLOUD = re.compile(r"\b(sagemaker|azureml|azure\.ai)\b|sagemaker_mpi")
_CLOUD_CLASSES = {"MpiConfiguration", "MpiDistribution", "Mpi", "MPI", "Horovod"}
_CLOUD_KEYS = {"type", "distributed_backend", "distribution", "communicator", "backend"}
_STARTERS = re.compile(r"subprocess|Popen|os\.(system|exec|popen|spawn)|\bcheck_(call|output)\b")
_ONLY_TEXT = re.compile(
    r"print|which|find_executable|warn\w*|info|debug|error|\w*(Error|Exception)"
)
_String = cst.SimpleString | cst.FormattedStringText


def may_start_programs(text: str) -> bool:
    """Return whether the text names a launcher, or both a cloud service and MPI."""
    return bool(ANY_LAUNCHER.search(text) or (_CLOUD.search(text) and re.search("(?i)mpi", text)))


def check_starters(
    text: str, program_of: Callable[[str], Program], context: Context
) -> list[Finding]:
    """Return an error for each launch command or cloud job that starts a Horovod program."""
    is_horovod = bool(context.front)  # The file may then start its own program.
    try:
        code = Code(text)
    except Unparsable as error:
        return [error.finding()] if program_of(text).is_suspect else []
    strings = [node for node in code.nodes if isinstance(node, _String) and _is_data(code, node)]
    everything = " ".join(map(_value, strings))

    def starts_horovod(node: cst.CSTNode) -> bool:
        statement = next(n for n in code.ancestors(node) if isinstance(n, cst.BaseStatement))
        own = code.spelling(statement)
        if re.search(r"\.(py|sh)\b|python.* -m ", own):
            return program_of(re.sub(r"""["',]+""", " ", own)).is_suspect
        if re.search(r"""(?<![\w.])\./[\w/-]+["' ]""", own) and "python" not in own:
            return False  # A compiled program.
        return is_horovod or program_of(f"python {everything}").is_suspect

    findings = []
    for node in strings:
        launcher = _launcher(code, node)
        if launcher and (is_horovods(launcher) or starts_horovod(node)):
            message = (
                f"this starts a Horovod program with {launcher}, "
                f"not with {context.target.launcher.name}\n"
                "Move the command into a shell script, and run migrate again."
            )
            rule = HIDDEN_HOROVOD if is_horovods(launcher) else LAUNCH_NOT_PORTED
            findings.append(at(rule, code.line(node), message))
    for setting in _cloud_settings(code) if _CLOUD.search(text) else ():
        if starts_horovod(setting):
            findings.append(
                at(LAUNCH_NOT_PORTED, code.line(setting), mpi_job_advice(context.target))
            )
    return findings


def _value(node: _String) -> str:
    return node.raw_value if isinstance(node, cst.SimpleString) else node.value


def _is_data(code: Code, node: cst.CSTNode) -> bool:
    """Return False for a docstring, a help text or a message."""
    for parent in code.ancestors(node):
        if isinstance(parent, cst.Arg) and parent.keyword:
            if parent.keyword.value in ("help", "description", "epilog", "usage", "choices"):
                return False
        elif isinstance(parent, cst.Call):
            name = code.spelling(parent.func).rpartition(".")[2]
            if name not in ("format", "join"):
                is_to_file = any(a.keyword and a.keyword.value == "file" for a in parent.args)
                return is_to_file or not _ONLY_TEXT.fullmatch(name)
        elif isinstance(parent, cst.Expr | cst.Comparison):
            return False
    return True


def _launcher(code: Code, node: _String) -> str | None:
    """Return the launcher in a string that is a command line, or a command's first word."""
    value = _value(node).replace("\\n", "\n")
    for match in ANY_LAUNCHER.finditer(value):
        before, rest = value[: match.start()], value[match.end() :]
        if re.match(r"\s+(-|[{%$]|\S*python|run\b|(ba)?sh\b|\S+\.(py|sh)\b)", rest):
            return match[1]
        if re.fullmatch(r"\s*(\S*/)?", before) and not rest.strip():
            is_joined = bool(rest) or isinstance(code.parents[node], cst.Element)
            if is_joined or _STARTERS.search(code.text):
                return match[1]
    return None


def _cloud_settings(code: Code) -> Iterator[cst.CSTNode]:
    """Yield what turns MPI on in a job for SageMaker or Azure ML."""
    for node in code.nodes:
        if isinstance(node, cst.Call):
            if code.spelling(node.func).rpartition(".")[2] in _CLOUD_CLASSES:
                yield node
            continue
        key: cst.CSTNode
        if isinstance(node, cst.DictElement):
            key, value = node.key, node.value
        elif isinstance(node, cst.Arg) and node.keyword:
            key, value = node.keyword, node.value
        elif isinstance(node, cst.Assign):
            key, value = node.targets[0].target, node.value
        else:
            continue
        name = "".join(re.findall(r"\w+", code.spelling(key))[-1:]).lower()
        setting = code.spelling(value).lower()
        is_off = re.search(r"""^\W*(false|none)\W*$|enabled["']?\s*[:=]\s*false""", setting)
        if (name in ("mpi", "sagemaker_mpi_enabled") and not is_off) or (
            name in _CLOUD_KEYS and re.fullmatch(r"""["'](open|intel)?mpi["']""", setting)
        ):
            yield node
