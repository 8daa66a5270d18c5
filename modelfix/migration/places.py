"""Warn of images and environments in which the port cannot run."""

import re
from collections.abc import Iterator, Set

from modelfix.core.findings import Finding
from modelfix.migration.discovery import File
from modelfix.migration.edits import line_of
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.rules import CANNOT_RUN_THERE, RUN_DIFFERENTLY, at
from modelfix.migration.selection import without_comments
from modelfix.migration.targets.base import Target

_IMAGE = re.compile(
    r"""^[ \t-]*(?:FROM(?: +--\S+)*|image:|container:) +["']?([^\s"']+)(?: +AS +(\S+))?""",
    re.I | re.M,
)
_PLAIN_IMAGE = re.compile(
    r"(?:docker\.io/)?(?:library/)?(?:ubuntu|debian|python|centos|rockylinux|almalinux|fedora"
    r"|amazonlinux|alpine|(?:continuumio|condaforge|mambaorg|jupyter|intel)/[\w.-]+"
    r"|tensorflow/tensorflow)(?![\w/-])|.*\bcpu\b"
)
_GPU = re.compile(r"cuda|cudnn|nvidia|nvcr\.io|tensorflow[-_]gpu|-gpu\b", re.I)
_CPU_BUILD = re.compile(
    r"(?<![\w-])(?:tensorflow[-_]cpu|intel[-_]tensorflow|cpuonly|torch\S*\+cpu)\b|/whl/cpu\b"
    r"""|\bCUDA_VISIBLE_DEVICES["'\]]*[ \t]*[=:][ \t]*(?:["']?-1\b|""|'')"""
)
_HOSTED_RUNNER = re.compile(r"runs-on: *((?:ubuntu|macos|windows)-(?:latest|[\d.]+))(?![\w-])")
_PYTHON = re.compile(r"(?<![\w-])python(?::|==?|[-_]version: *[\"']?)([23])\.(\d\d?)")
_OLD_TORCH = re.compile(
    r"""(?<![\w-])(?:py)?torch(?: *(?:==?|~=|<=) *["']?|/pytorch:)(?:[01]\.\d+|2\.0)(?!\d)"""
    r"|(?<![\w-])torch *(?:>=?[\d.]+, *)?< *(?:1\b|2(?:\.[01])?(?:\.0)?(?![\d.]))"
    r"|nvidia/pytorch:(?:1\d|2[0-2]|23\.0[1-3])"
)
_OWN_GROUP = re.compile(
    r"""\binit_process_group\(|\bdist(?:ributed)?\.is_initialized\("""
    r"""|environ\[["'](?:MASTER_ADDR|MASTER_PORT|RANK|WORLD_SIZE|LOCAL_RANK)["']\] *=(?!=)"""
)
_OWN_GPU_ONLY = re.compile(r"CUDA_VISIBLE_DEVICES\W{0,2} *=.*(local_?rank|localid)", re.I)


def check_visible_gpus(file: File, text: str, target: Target) -> Iterator[Finding]:
    """Yield a warning for each line that sets CUDA_VISIBLE_DEVICES from the local rank."""
    if message := target.cautions.get(f"visible GPUs in {file.kind}"):
        for match in _OWN_GPU_ONLY.finditer(without_comments(text)):
            yield at(CANNOT_RUN_THERE, line_of(text, match.start()), message)


def check_own_group(text: str, target: Target) -> Iterator[Finding]:
    """Yield a warning for each line that starts or looks for torch's default process group."""
    if message := target.cautions.get("own group"):
        for match in _OWN_GROUP.finditer(without_comments(text)):
            yield at(RUN_DIFFERENTLY, line_of(text, match.start()), message)


def describes_a_place(file: File) -> bool:
    """Return whether a file of this kind can describe an image or an environment."""
    return file.kind in ("docker", "requirements", "shell", "yaml", "tox", "make")


def check_place(
    file: File, text: str, target: Target, fronts: Set[FrontEnd], has_helper: bool
) -> Iterator[Finding]:
    """Yield a warning for each sign that an environment has no GPU, or is too old.

    `fronts` are the front ends that the project's code has on the target.
    """
    text = without_comments(text)
    if file.kind == "shell" and not re.search(f"horovod|{target.project}", text, re.I):
        return
    if advice := target.cautions.get("no GPU"):
        yield from _without_gpu(file, text, fronts, advice)
    if has_helper:
        yield from _too_old(text, target)


def _too_old(text: str, target: Target) -> Iterator[Finding]:
    if advice := target.cautions.get("old torch"):
        for match in _OLD_TORCH.finditer(text):
            yield at(CANNOT_RUN_THERE, line_of(text, match.start()), advice)
    for match in _PYTHON.finditer(text):
        if (int(match[1]), int(match[2])) < target.oldest_python:
            needed = ".".join(map(str, target.oldest_python))
            message = f"this is Python {match[1]}.{match[2]}, and the helper module needs {needed}"
            yield at(CANNOT_RUN_THERE, line_of(text, match.start()), f"{message}\nUse a later one.")


def _without_gpu(file: File, text: str, fronts: Set[FrontEnd], advice: str) -> Iterator[Finding]:
    # The wheels of torch bring CUDA along, so a plain image says nothing against them.
    has_tensorflow = any("tensorflow" in front.imports for front in fronts)
    for match in _CPU_BUILD.finditer(text):
        message = f"with {match[0]}, the program has no GPU\n{advice}"
        yield at(CANNOT_RUN_THERE, line_of(text, match.start()), message)
    runs_the_port = file.kind == "docker" or re.search(r"horovod|byteps|python", text, re.I)
    if has_tensorflow and runs_the_port and not _GPU.search(text):
        for match in _final_images(file, text):
            if _PLAIN_IMAGE.match(match[1]):
                message = f"the image {match[1]} has no GPU for TensorFlow's collectives\n{advice}"
                yield at(CANNOT_RUN_THERE, line_of(text, match.start(1)), message)
    if re.search("horovod|byteps|bpslaunch", text, re.I):
        for match in _HOSTED_RUNNER.finditer(text):
            message = f"the runner {match[1]} has no GPU\n{advice}"
            yield at(CANNOT_RUN_THERE, line_of(text, match.start()), message)


def _final_images(file: File, text: str) -> list[re.Match[str]]:
    """Return the images that run. Of a Dockerfile's stages, that is the last one's base."""
    images = list(_IMAGE.finditer(text))
    if file.kind != "docker" or not images:
        return images
    last = images.pop()
    for earlier in reversed(images):
        if earlier[2] == last[1]:
            last = earlier
    return [last]
