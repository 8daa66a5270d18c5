"""Tell the members of an archive that are unsafe to write."""

import stat
import zipfile
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from modelfix.core.faults import BAD_ARCHIVE
from modelfix.core.findings import Refusal, listed


class Member(NamedTuple):
    """`oddity` says what a member is, if it is neither a file nor a folder."""

    name: str
    size: int
    oddity: str | None


def zip_member(info: zipfile.ZipInfo) -> Member:
    kind = stat.S_IFMT(info.external_attr >> 16)
    oddity = None
    if kind not in (0, stat.S_IFREG, stat.S_IFDIR):
        oddity = "is a link" if kind == stat.S_IFLNK else "is a device or a pipe"
    # Windows PowerShell writes backslashes.
    return Member(info.filename.replace("\\", "/"), info.file_size, oddity)


def refuse_unsafe(members: Iterable[Member], archive: Path) -> None:
    """Raise `Refusal` if a member would land outside its folder, or is a link or a device."""
    if faults := [f"{each.name:.200} {why}" for each in members if (why := _why_unsafe(each))]:
        lines = listed(faults, "\n")
        message = f"{archive} was not unpacked\n{lines}\nPack the model again, as plain files"
        raise Refusal(BAD_ARCHIVE.unfixed(message))


def _why_unsafe(member: Member) -> str | None:
    # Read as on Windows, where both slashes part a name, and a drive or either slash is a root.
    path = PureWindowsPath(member.name)
    return "would land outside its folder" if path.anchor or ".." in path.parts else member.oddity
