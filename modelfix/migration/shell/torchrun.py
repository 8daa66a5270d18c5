"""Write the torchrun command for one launch line."""

import re

from modelfix.migration.edits import Edit
from modelfix.migration.shell.layout import Layout, Pods
from modelfix.migration.shell.options import CannotPort, unquoted
from modelfix.migration.shell.slurm import Steps
from modelfix.migration.shell.writer import Writer

_PYTHON = re.compile(r"""(\S*/)?python[\d.]*|\$\S*python\w*\W*""", re.I)
_PORT = "${MASTER_PORT:-29500}"
# Without `--`, torchrun takes an argument of the program that starts one of these for its own.
_OPTIONS = """
    nnodes nproc-per-node rdzv-backend rdzv-endpoint standalone max-restarts monitor-interval module
    start-method event-log-handler role no-python run-path log-dir logs-specs redirects tee
    local-ranks-filter local-addr duplicate-stdout-filters node-rank master-addr numa-binding
    signals-to-handle shutdown-timeout virtual-local-rank
"""


class Torchrun(Writer):
    def on_one_host(self, layout: Layout) -> list[Edit]:
        if not self.setting.has_shell and "set it to" in layout.gpus:
            raise CannotPort(
                "the line does not say how many ranks to start\nGive it -np, and run migrate again."
            )
        self._note_threads(layout)
        return [self._edit(["--standalone", _per_host(layout)])]

    def on_many_hosts(self, layout: Layout, slurm: Steps | None) -> list[Edit]:
        if not self.setting.has_shell or self.setting.is_stored:
            raise CannotPort(
                "each host's number must come from a variable, which does not fit here\n"
                "Move the command into a shell script, on a line of its own."
            )
        self._note_threads(layout)
        options, srun = [f"--nnodes={_quoted(layout.hosts)}", _per_host(layout)], []
        if slurm:
            srun = ["srun", f"--ntasks={_quoted(layout.hosts)}", "--ntasks-per-node=1"]
            srun += ["--kill-on-bad-exit=1", *slurm.worker]
            srun += ["env", *slurm.variables] if slurm.variables else []
            options += ["--rdzv-backend=c10d", '--rdzv-id="$SLURM_JOB_ID"']
            options.append(f'--rdzv-endpoint="{layout.first_host}:{_PORT}"')
        else:
            options.append(f'--node-rank="${{NODE_RANK:?set it to {layout.numbering}}}"')
            options += [f"--master-addr={_quoted(layout.first_host)}", f'--master-port="{_PORT}"']
            self.cautions.append(
                "torchrun does not log in to other hosts\n"
                "Run this script on every host, with NODE_RANK=0 on the first, 1 on the next, ..."
            )
        edit = self._edit(options, srun)
        if not layout.check:
            return [edit]
        # An unset number of hosts must fail by its name, before it is used as a divisor.
        lines = [f': "{layout.hosts}"'] if not slurm and "$" in layout.hosts else []
        return [self.block([*lines, layout.guard, self.prefix_for_a_block() + edit.text])]

    def in_pods(self, layout: Layout, pods: Pods) -> list[Edit]:
        """The PyTorchJob's operator gives torchrun the hosts, in variables."""
        self._note_threads(layout)
        return [self._edit([_per_host(layout)])]

    def _edit(self, options: list[str], srun: list[str] | None = None) -> Edit:
        launcher, flags, command = self._program()
        variables = self.launch.variables
        start = [*(["env"] if variables and self.needs_env else []), *variables, *(srun or [])]
        start += filter(None, [self.spelling(*self.entry), launcher, *options, *flags])
        return self.replacement(start, command)

    def _program(self) -> tuple[str, list[str], str]:
        """Return how to call torchrun, its last options, and the words that follow them."""
        nodes = self.command
        words = [unquoted(self.spelling(each)) for each in nodes]
        launcher, flags = "torchrun", ["--no-python"]
        if words and _PYTHON.fullmatch(words[0]):
            if words[0] not in ("python", "python3"):  # The torchrun on PATH may be another's.
                launcher = f"{self.spelling(nodes[0])} -m torch.distributed.run"
            first = 2 if words[1:2] == ["-u"] else 1  # torchrun passes -u itself.
            following = "".join(words[first : first + 1])
            if following == "-m" and words[first + 1 :]:
                flags, nodes = ["-m"], nodes[first + 1 :]
            elif re.fullmatch(r"[^-].*\.py", following):
                flags, nodes = [], nodes[first:]
        if self.setting.is_stored or any(map(_may_be_torchruns, words[1:])):
            flags.append("--")
        return launcher, flags, self.spelling(*nodes)

    def _note_threads(self, layout: Layout) -> None:
        of_the_job = self.setting.pods.variables if self.setting.pods else ()
        if layout.gpus != "1" and "OMP_NUM_THREADS" not in " ".join([self.text, *of_the_job]):
            self.cautions.append(
                "torchrun gives each rank one OpenMP thread, unless OMP_NUM_THREADS is set\n"
                "Set it if the ranks compute on the CPU."
            )


def _may_be_torchruns(word: str) -> bool:
    """Return whether the word may hold options, or is short for one of torchrun's."""
    if re.fullmatch(r"\$\W*(@|\*|\w*(ARG|OPT|FLAG|PARAM)\w*)\W*", word, re.I):
        return True
    name = word.partition("=")[0].replace("_", "-")
    return len(name) > 2 and any(f"--{each}".startswith(name) for each in _OPTIONS.split())


def _per_host(layout: Layout) -> str:
    count = f"$(({layout.gpus}))" if " / " in layout.gpus else layout.gpus
    return f"--nproc-per-node={count}"


def _quoted(value: str) -> str:
    return f'"{value}"' if "$" in value else value
