"""Commands that run each rank inside an image. The new launcher must run there too."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from modelfix.migration.shell.options import CannotPort, unquoted

RUNS_AN_IMAGE = re.compile(
    r"(?<![\w.-])(?:(?:singularity|apptainer|(?:nvidia-)?docker|podman(?:-hpc)?|sarus|udocker)"
    r"(?: +-\S+)* +(?:exec|run)\b|enroot +start\b|(?:shifter|ch-run) )"
)
_ADVICE = "\nPut the launcher inside the container, or write the new lines by hand."
_NAME = re.compile(r"(?:\S*/)?(singularity|apptainer|shifter|docker|podman)")


@dataclass(frozen=True)
class _Syntax:
    """The options of one tool. With one of `isolating`, the image gets none of our variables."""

    verb: str | None
    flags: str
    with_value: str
    isolating: str = ""


_SINGULARITY = _Syntax(
    "exec",
    "--nv --nvccli --rocm --no-home --writable -w --writable-tmpfs --contain -c --fakeroot -f "
    "--userns -u",
    "--bind -B --home -H --pwd --cwd --workdir -W --overlay -o --env --env-file --scratch -S "
    "--mount --no-mount",
    "--cleanenv -e --containall -C --compat",
)
_DOCKER = _Syntax(
    "run",
    "--rm -i -t -it --init --privileged",
    "--gpus --runtime -v --volume --mount -w --workdir -e --env --env-file -u --user --ipc --net "
    "--network --shm-size --ulimit --device --cap-add",
)
_SHIFTER = _Syntax(
    None, "", "--image -i --volume -V --module -m --env -e --env-file --workdir", "--clearenv -E"
)
_SYNTAX = {"singularity": _SINGULARITY, "apptainer": _SINGULARITY, "shifter": _SHIFTER}
_SYNTAX |= {"docker": _DOCKER, "podman": _DOCKER}


@dataclass(frozen=True)
class Container:
    """The words at the start of a command that enter a container.

    `length` counts them, and is 0 without a container. `shares_the_host` says that the container
    sees the host's variables and network.
    """

    length: int = 0
    shares_the_host: bool = True


def container_of(words: Sequence[str]) -> Container:
    """Return the container that a command enters. Raise CannotPort if its words are unclear."""
    name = _NAME.fullmatch(unquoted(words[0])) if words else None
    container = _read(_SYNTAX[name[1]], words) if name else Container()
    if found := RUNS_AN_IMAGE.search(" ".join(words[container.length :])):
        raise cannot_enter(found[0].strip())
    return container


def cannot_enter(what: str) -> CannotPort:
    """Return the error for a way of entering a container that cannot be followed."""
    return CannotPort(
        f"the new launcher must run in the image, and {what} cannot be followed{_ADVICE}"
    )


def _read(syntax: _Syntax, words: Sequence[str]) -> Container:
    if syntax.verb and syntax.verb not in words[1:2]:
        raise cannot_enter(" ".join(words[:2]))
    index = 2 if syntax.verb else 1
    shares = syntax is not _DOCKER
    while index < len(words) and words[index].startswith("-"):
        option, equals, _ = words[index].partition("=")
        if option in syntax.with_value.split():
            index += 1 if equals else 2
        elif option in f"{syntax.flags} {syntax.isolating} --".split():
            index += 1
            if option in syntax.isolating.split():
                shares = False
        else:
            raise cannot_enter(f"the option {option}")
    if syntax.verb:
        index += 1  # The image.
    # A variable could hold options, and the image would then be a later word.
    has_variable = any(word.lstrip('"').startswith("$") for word in words[index - 1 : index + 1])
    program = "".join(words[index : index + 1])
    if not program or (has_variable and not re.search(r"python|\bba?sh\b|\.py\b", program, re.I)):
        raise cannot_enter(" ".join(words[:index]))
    return Container(index, shares)
