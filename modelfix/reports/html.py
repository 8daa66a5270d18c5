"""One HTML page that needs no other file, and has no script."""

from collections import Counter
from collections.abc import Sequence

from modelfix.reports import figures, precision
from modelfix.reports.subjects import Subject, printable_lines


def as_html(subjects: Sequence[Subject]) -> str:
    """Return the page."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("modelfix.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable_lines(value) if type(value) is str else value,
    )
    page = environment.get_template("page.html").render(
        subjects=subjects,
        tally=Counter(subject.word for subject in subjects),
        figures=figures,
        precision=precision,
    )
    # In ASCII, so that it is right in any console's encoding.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"
