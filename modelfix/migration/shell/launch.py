"""Write the bpslaunch commands for one launch line."""

import re
from collections.abc import Sequence

from modelfix.migration.shell.layout import Layout
from modelfix.migration.shell.slurm import Steps

QUOTE_FUNCTION = "bps_quote"
QUOTE_COMMAND = "python3 -c 'import shlex, sys; print(*map(shlex.quote, sys.argv[1:]))'"
QUOTE_DEFINITION = (
    "# bpslaunch hands its arguments to a second shell, so they are quoted once more.\n"
    f'{QUOTE_FUNCTION}() {{ {QUOTE_COMMAND} "$@"; }}\n'
)


def is_safe(word: str) -> bool:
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


def one_host(layout: Layout) -> list[str]:
    """Return the assignments for a launch on one host, which needs no scheduler or server."""
    return [*_processes(layout), "DMLC_ROLE=worker", "DMLC_NUM_WORKER=1", "DMLC_WORKER_ID=0"]


def many_hosts(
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
        where = ", ".join(f"{i} on {name}" for i, name in enumerate(layout.names))
        where = where if re.fullmatch(r"[\w ,.-]+", where) else "0 on the first host, and so on"
        lines.append(f'export DMLC_WORKER_ID="${{DMLC_WORKER_ID:?set it to {where}}}"')
    lines += [f"export {each}" for each in (*_processes(layout), *variables)]
    if layout.check:
        lines.append(f'{layout.check} || {{ echo "the ranks do not fit the hosts" >&2; exit 1; }}')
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


def in_pods(layout: Layout, variables: Sequence[str], is_open_mpi: bool) -> tuple[str, str, str]:
    """Return the words that go before mpirun, after it, and before the program, in an MPIJob.

    The scheduler runs in the Launcher, and mpirun starts a server and a worker in each Worker.
    """
    # A login over ssh lacks the image's PATH. The other MPIs pass on every variable.
    placing = "--map-by ppr:1:node --bind-to none -x PATH" if is_open_mpi else "-ppn 1"
    placing = f"-np {layout.hosts} {placing}"
    if layout.hosts == "1":
        return "", placing, " ".join(["env", *one_host(layout), "bpslaunch"])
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
