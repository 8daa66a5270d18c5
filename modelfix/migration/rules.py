"""The rules for what `migrate` finds."""

from dataclasses import replace

from modelfix.core.findings import Finding, Rule

UNREADABLE_SOURCE = Rule(
    "MF501",
    "unreadable-source",
    """A file that may use Horovod cannot be read or parsed, and was left as it is.

Mend the syntax or the permissions and run `migrate` again, or list the file in `.gitignore`.""",
)
NO_EQUIVALENT = Rule(
    "MF502",
    "no-equivalent",
    """The file uses something that the target cannot do, so none of it was ported.

Elastic training, Spark, Ray and mpi4py's calls on buffers are the usual causes. BytePS also lacks
process sets and `join`, and `--to torch` takes only torch programs. Follow the advice while the
file is still Horovod code, then run `migrate` again.""",
)
HIDDEN_HOROVOD = Rule(
    "MF503",
    "hidden-horovod",
    """Horovod is used in a way that cannot be followed, so the file was left as it is.

It is named in a string, chosen by another library's setting, or comes from an image or a file that
`migrate` was not given. Pass the whole project, or change that line by hand.""",
)
SHARED_PROGRAM = Rule(
    "MF504",
    "shared-program",
    """The file belongs to a program of which another file is left on Horovod.

One process cannot use both libraries. Mend what is reported for the file that is left, and run
`migrate` again before you run the program.""",
)
LAUNCH_NOT_PORTED = Rule(
    "MF505",
    "launch-not-ported",
    """A launch line cannot be turned into `bpslaunch` or `torchrun`, so its file was left.

The port needs the same number of ranks on every host, and `migrate` must be able to see the line's
options. A job that Python or a cloud service starts over MPI needs a new description. The page on
`migrate` shows the lines to write by hand.""",
)
CANNOT_WRITE_SOURCE = Rule(
    "MF506",
    "cannot-write-source",
    """`migrate --write` cannot put a file in place.

Its folder is read-only, the disk is full, or the file changed during the run. All files are
prepared before the first is replaced, and none is ever left half written.""",
    exit_code=2,
)
OTHER_TARGET = Rule(
    "MF507",
    "other-target",
    """A part of the project is already ported to the other target, so no file was changed.

One process cannot use both. Finish the port with the same `--to` as before, or undo it. Programs
that share no code can have different targets, if you pass each one's own folder.""",
)
RAISES_WHEN_CHOSEN = Rule(
    "MF520",
    "raises-when-chosen",
    """An option behind a condition has no equivalent in the target.

The file is ported. It raises NotImplementedError if the option is chosen. That is `horovod.run`,
and under BytePS also Adasum.""",
    "warning",
)
ASSUMED_RELEASE = Rule(
    "MF521",
    "assumed-release",
    """The line's meaning depends on the release or build of Horovod.

The message says which meaning the port has. Check it against the Horovod that you ran.""",
    "warning",
)
RUN_DIFFERENTLY = Rule(
    "MF522",
    "run-differently",
    """The port has to be started in another way than the original.

For example, `bpslaunch` and `torchrun` do not log in to other hosts, so a script for several hosts
is run once on each.""",
    "warning",
)
NO_EFFECT = Rule(
    "MF523",
    "no-effect",
    """An argument or a call tells Horovod how to move tensors, or to record a timeline.

The port takes it and ignores it. The numbers are the same, but the speed and the use of memory may
differ.""",
    "warning",
)
CANNOT_RUN_THERE = Rule(
    "MF524",
    "cannot-run-there",
    """An image or an environment lacks something that the port needs.

BytePS needs CUDA and a GPU, where Horovod also ran on a CPU. Its helpers need Python 3.6, and
the helper of `--to torch` needs Python 3.8 and torch 2.1.""",
    "warning",
)
OTHER_STRATEGY = Rule(
    "MF525",
    "other-strategy",
    """Lightning's strategy is now DDP, which does not compute what its Horovod strategy did.

Above all, the learning rates are no longer multiplied by the number of ranks. The message lists
the differences.""",
    "warning",
)


def at(rule: Rule, line: int | None, message: str) -> Finding:
    """Return an unfixed finding of the rule, on a line or, with None, for the whole file."""
    return replace(rule.unfixed(message), line=line)
