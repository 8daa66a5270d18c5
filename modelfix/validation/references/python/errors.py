"""Report what the user's code raised, with its own line."""

import sysconfig
import traceback
from pathlib import Path

from modelfix.validation.child import ChildError

# The source could not be imported or built.
NOT_LOADED = "not loaded"
# Its arguments or its results are not the export's. " | " separates the message's lines.
OTHER_INTERFACE = "other interface"

_OWN_FOLDER = str(Path(__file__).parents[3])


def raised(error: BaseException, kind: str = "") -> ChildError:
    """Return an error that names an exception, and the last line of the user's on its way."""
    libraries = ("<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [each for each in frames if not each.filename.startswith((_OWN_FOLDER, "<frozen"))]
    own = [each for each in frames if not each.filename.startswith(libraries)]
    message = f"{type(error).__name__}: {error}"
    for frame in (own or frames)[-1:]:
        message += f" (at {frame.filename}, line {frame.lineno}: {frame.line})"
    return ChildError(message, kind)


def other_interface(*lines: str) -> ChildError:
    """Return the error for a source whose inputs or outputs are not the export's."""
    return ChildError(" | ".join(lines), OTHER_INTERFACE)
