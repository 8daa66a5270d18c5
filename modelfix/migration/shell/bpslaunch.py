"""Write the bpslaunch commands for one launch line."""

import re
import shlex
from collections.abc import Sequence

from tree_sitter import Node

from modelfix.migration.edits import Edit, apply
from modelfix.migration.shell.layout import Layout, Pods
from modelfix.migration.shell.options import CannotPort
from modelfix.migration.shell.slurm import Steps
from modelfix.migration.shell.writer import Writer

_QUOTE_FUNCTION = "bps_quote"
_QUOTE_COMMAND = "python3 -c 'import shlex, sys; print(*map(shlex.quote, sys.argv[1:]))'"
_QUOTE_DEFINITION = (
    "# bpslaunch hands its arguments to a second shell, so they are quoted once more.\n"
    f'{_QUOTE_FUNCTION}() {{ {_QUOTE_COMMAND} "$@"; }}\n'
)
_SPLIT_AGAIN = (
    "bpslaunch splits the arguments that follow this command once more\n"
    "Quote twice any that holds a space or a character that is special to the shell."
)


class Bpslaunch(Writer):
    def on_one_host(self, layout: Layout) -> list[Edit]:
        variables, own, needs_env = _one_host(layout), self.launch.variables, self.needs_env
        if not self.setting.has_shell and "$" in "".join(variables):
            raise CannotPort(
                "the number of ranks must be worked out, and no shell runs this command\n"
                "Write the number out, or move the command into a shell script."
            )
        start = [*own, *variables, "bpslaunch"]
        if self.entry:
            # BytePS's variables are set inside, since not every container lets them in.
            inner = [each for each in own if each.startswith(("DMLC_", "BYTEPS_"))]
            outer = [each for each in own if each not in inner]
            start = [*outer, self.spelling(*self.entry), "env", *inner, *variables, "bpslaunch"]
            needs_env = needs_env and bool(outer)
        if self.setting.is_stored:
            self.cautions.append(_SPLIT_AGAIN)
        start = ["env", *start] if needs_env else start
        return [self.replacement(start, self._quoted(self.command))]

    def on_many_hosts(self, layout: Layout, slurm: Steps | None) -> list[Edit]:
        prefix, command = self.prefix_for_a_block(), self._quoted(self.command)
        bpslaunch = " ".join([*map(self.spelling, self.entry), "bpslaunch"])
        if not slurm:
            self.cautions.append(
                "bpslaunch does not log in to other hosts\nRun this script on every host, "
                "with DMLC_WORKER_ID=0 on the first, 1 on the next, ..."
            )
        lines = _many_hosts(layout, self.launch.variables, prefix, bpslaunch, command, slurm)
        return [self.block(lines)]

    def in_pods(self, layout: Layout, pods: Pods) -> list[Edit]:
        """Return edits after which mpirun starts one bpslaunch in each Worker."""
        launch, command = self.launch, self.command
        if launch.placing is None or self.entry or self.setting.is_stored:
            raise CannotPort(
                "only a plain mpirun line can start bpslaunch in each Worker\n"
                "Write the line out in full, and run migrate again."
            )
        words = self.words[self.index : self.index + 1 + launch.length]
        mpirun, dropped = self.spelling(words[0]), launch.placing
        if "horovodrun" in mpirun:
            # It called mpirun like this, and passed on every variable.
            passed = "".join(f" -x {shlex.quote(name)}" for name in pods.variables)
            mpirun = f"mpirun --allow-run-as-root{passed}" if pods.is_open_mpi else "mpirun"
            dropped = list(range(launch.length))
        variables = [each for each in launch.variables if each.startswith(("DMLC_", "BYTEPS_"))]
        before, placing, after = _in_pods(layout, variables, pods.is_open_mpi)
        return [
            Edit(words[0].start_byte, words[0].end_byte, f"{before}{mpirun} {placing}"),
            *(Edit(words[i].end_byte, words[i + 1].end_byte, "") for i in dropped),
            Edit(command[0].start_byte, command[-1].end_byte, f"{after} {self._quoted(command)}"),
        ]

    def _quoted(self, command: list[Node]) -> str:
        """Return the command's text. Words that a second shell could change are quoted again."""
        if not command:
            return ""
        start, end = command[0].start_byte, command[-1].end_byte
        unsafe = [each for each in command if not _is_safe(self.spelling(each))]
        if not unsafe or self.setting.is_stored:
            return self.text[start:end]
        if not self.setting.has_shell:
            edits = [Edit(n.start_byte - start, n.end_byte - start, self._twice(n)) for n in unsafe]
            return apply(self.text[start:end], edits)
        if self.setting.is_file and _QUOTE_FUNCTION not in self.text:
            self.definition = _QUOTE_DEFINITION
        quote = _QUOTE_FUNCTION if self.setting.is_file else _QUOTE_COMMAND
        cut = unsafe[0].start_byte
        return f'{self.text[start:cut]}"$({quote} {self.text[cut:end]})"'

    def _twice(self, word: Node) -> str:
        """Return the word quoted twice, for a command that is only split and has no shell."""
        spelling = self.spelling(word)
        if "$" in spelling and not spelling.startswith("'"):
            # Another tool fills this in, with any number of words.
            self.cautions.append(_SPLIT_AGAIN)
            return spelling
        try:
            once = shlex.quote("".join(shlex.split(spelling)))
        except ValueError:
            raise CannotPort(f"the quotes of {spelling} cannot be read\nMend them.") from None
        return shlex.quote(once) if re.search(r'["\\$`]', once) else f'"{once}"'


def _is_safe(word: str) -> bool:
    """Return whether the word is unchanged when bpslaunch passes it through a second shell."""
    return bool(re.fullmatch(r"""[\w@%+=:,./~-]+|(["'])[\w@%+=:,./-]+\1""", word, re.A))


def _quoted(value: str) -> str:
    return f'"{value}"' if "$" in value else value


def _processes(layout: Layout) -> list[str]:
    """Return the assignments that make bpslaunch start one process for each GPU.

    Binding to cores is turned off, because it fails on small machines.
    """
    if layout.gpus.isdecimal():
        devices = ",".join(map(str, range(int(layout.gpus))))
        return [f"NVIDIA_VISIBLE_DEVICES={devices}", "BYTEPS_NUMA_ON=0"]
    return [
        # Inside $(...), an unset variable would stop only seq, and one process would start.
        f"BYTEPS_LOCAL_SIZE=$(({layout.gpus}))",
        f"NVIDIA_VISIBLE_DEVICES=$(seq -s, 0 $(({layout.gpus} - 1)))",
        "BYTEPS_NUMA_ON=0",
    ]


def _one_host(layout: Layout) -> list[str]:
    """Return the assignments for a launch on one host, which needs no scheduler or server."""
    return [*_processes(layout), "DMLC_ROLE=worker", "DMLC_NUM_WORKER=1", "DMLC_WORKER_ID=0"]


def _many_hosts(
    layout: Layout,
    variables: Sequence[str],
    prefix: str,
    bpslaunch: str,
    command: str,
    slurm: Steps | None,
) -> list[str]:
    """Return the lines of a subshell that starts the scheduler, the servers and the workers.

    With `slurm`, srun starts the processes on every host. Without it, each host must run the lines.
    `bpslaunch` is that word, after those that enter a container if there is one.
    """
    # The shell's own `time` must come before any assignment.
    role = "time DMLC_ROLE=worker " if prefix == "time " else f"DMLC_ROLE=worker {prefix}"
    lines = [
        f"export DMLC_NUM_WORKER={_quoted(layout.hosts)}",
        'export DMLC_NUM_SERVER="$DMLC_NUM_WORKER"',
        f"export DMLC_PS_ROOT_URI={_quoted(layout.first_host)}",
        "export DMLC_USE_KUBERNETES=1  # Lets the scheduler start under a host's name.",
        'export DMLC_PS_ROOT_PORT="${DMLC_PS_ROOT_PORT:-29500}"',
    ]
    if not slurm:
        lines.append(f'export DMLC_WORKER_ID="${{DMLC_WORKER_ID:?set it to {layout.numbering}}}"')
    lines += [f"export {each}" for each in (*_processes(layout), *variables)]
    if layout.check:
        lines.append(layout.guard)
    # bpslaunch does not pass a signal on, so its children are what must be stopped.
    lines += [
        """trap '[ $? = 0 ] || pkill -P "$started"' EXIT""",
        "trap 'exit 130' INT TERM",
    ]
    if slurm:
        srun = 'srun --overlap --ntasks="$DMLC_NUM_WORKER" --ntasks-per-node=1'
        # The ranks read their own share from the variables, as they did.
        shares = ["env", *slurm.variables] if slurm.variables else []
        number = """sh -c 'DMLC_WORKER_ID=$SLURM_PROCID exec "$@"' worker"""
        worker = " ".join([srun, *slurm.worker, number, *shares, bpslaunch, command])
        return [
            *lines,
            f"DMLC_ROLE=scheduler {bpslaunch} & started=$!",
            f"DMLC_ROLE=server {' '.join([srun, *slurm.server, bpslaunch])} &",
            role + worker,
        ]
    return [
        *lines,
        f"DMLC_ROLE=server {bpslaunch} & started=$!",
        'if [ "$DMLC_WORKER_ID" = 0 ]; then',
        f"    DMLC_ROLE=scheduler {bpslaunch} & started=$started,$!",
        "fi",
        f"{role}{bpslaunch} {command}",
    ]


def _in_pods(layout: Layout, variables: Sequence[str], is_open_mpi: bool) -> tuple[str, str, str]:
    """Return the words that go before mpirun, after it, and before the program, in an MPIJob.

    The scheduler runs in the Launcher, and mpirun starts a server and a worker in each Worker.
    """
    # A login over ssh lacks the image's PATH. The other MPIs pass on every variable.
    placing = "--map-by ppr:1:node --bind-to none -x PATH" if is_open_mpi else "-ppn 1"
    placing = f"-np {layout.hosts} {placing}"
    if layout.hosts == "1":
        return "", placing, " ".join(["env", *variables, *_one_host(layout), "bpslaunch"])
    job = [f"DMLC_NUM_WORKER={layout.hosts}", f"DMLC_NUM_SERVER={layout.hosts}"]
    job.append("DMLC_PS_ROOT_PORT=29500")
    scheduler = (
        f'export {" ".join(job)} DMLC_PS_ROOT_URI="$(hostname -i | cut -d" " -f1)"; '
        'DMLC_ROLE=scheduler bpslaunch & exec "$@"'
    )
    worker = (
        f"export DMLC_WORKER_ID=${'OMPI_COMM_WORLD_RANK' if is_open_mpi else 'PMI_RANK'}; "
        'DMLC_ROLE=server bpslaunch & DMLC_ROLE=worker bpslaunch "$@"'
    )
    return (
        f"sh -c '{scheduler}' launcher ",
        placing + (" -x DMLC_PS_ROOT_URI" if is_open_mpi else ""),
        " ".join(["env", *job, *variables, *_processes(layout), f"sh -c '{worker}' worker"]),
    )
