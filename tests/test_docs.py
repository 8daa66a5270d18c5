import runpy
from pathlib import Path

from typer.main import get_command

from modelfix.cli import app
from modelfix.core.keywords import all_declarations

DOCS = Path(__file__).parents[1] / "docs"


def test_the_generated_pages_are_current():
    for name, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert (DOCS / name).read_text("utf-8") == text, "run python docs/generate.py"


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    commands = get_command(app).commands.values()
    flags = {flag for each in commands for p in each.params for flag in p.opts if flag[:2] == "--"}
    assert len(flags) > 20
    assert [flag for flag in flags if flag not in manual] == []


def test_the_flags_page_has_a_row_for_each_keyword():
    rows = [line.split(" | ") for line in (DOCS / "flags.md").read_text("utf-8").splitlines()]
    keywords = {row[2].strip("`").removesuffix("=False") for row in rows if len(row) == 4}
    assert keywords >= all_declarations().keys()
