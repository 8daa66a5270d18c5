"""Write a project into the working folder, migrate it, and read it back."""

from pathlib import Path
from textwrap import dedent

from modelfix.migration.api import migrate

TRAIN = "import horovod.torch as hvd\nhvd.init()\n"
PORTED = "import byteps.torch as bps\nbps.init()\n"


def clean(text):
    return dedent(text).lstrip("\n")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else clean(content).encode())


def tree():
    paths = (path for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.as_posix(): path.read_bytes() for path in paths}


def read(name):
    return Path(name).read_text("utf-8")


def findings(result):
    return [(file.path, f.line, f.rule) for file in result.files for f in file.findings]


def migrated(files, to="byteps"):
    """Migrate for real, and see that a second run changes nothing."""
    write(files)
    result = migrate(".", to=to, write=True, jobs=1)
    once = tree()
    again = migrate(".", to=to, write=True, jobs=1)
    assert tree() == once
    assert again.exit_code == result.exit_code, again
    return result


def assert_ported(before, after, name="train.py", warnings=(), beside=None, to="byteps"):
    result = migrated({name: before, **(beside or {})}, to)
    assert [(line, rule) for _, line, rule in findings(result)] == list(warnings), result
    assert (read(name), result.exit_code) == (clean(after), 0)


def assert_left(text, line, rule, name="train.py", beside=None, to="byteps"):
    """The message of the one error for which a file stays as it is."""
    result = migrated({name: text, **(beside or {})}, to)
    (file,) = (each for each in result.files if each.path == name)
    assert [(each.line, each.rule) for each in file.findings] == [(line, rule)], file
    assert (read(name), file.status, result.exit_code) == (clean(text), "left", 1)
    return file.findings[0].message
