"""Set up the trial of an export against a Python source, which declares no interface of its own."""

from collections.abc import Mapping
from dataclasses import replace

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Refusal, listed
from modelfix.core.options import Options
from modelfix.core.python_source import PythonSource
from modelfix.core.results import Export
from modelfix.validation.gate.matching import plain
from modelfix.validation.references.python.reference import Interface, PythonReference
from modelfix.validation.trial import Trial


def python_trial(
    alone: Trial, source: PythonSource, export: Export, kinds: Mapping[str, str], options: Options
) -> Trial:
    """Return the trial of the export `alone`, with the source as its reference.

    `kinds` has the type of each input, as `tensor(float)`.
    """
    names = {plain(each.name) for each in export.inputs}
    if unknown := [each.name for each in options.inputs if plain(each.name) not in names]:
        message = f"the export has no input {listed(unknown)}\nIt has: {listed([*kinds])}"
        raise Refusal(WRONG_OPTION.unfixed(message))
    if options.params or options.key_renames:
        message = (
            "--params and --rename-key are not for a Python source, which loads its own weights"
        )
        raise Refusal(WRONG_OPTION.unfixed(message))
    interface = Interface(
        str(source),
        kinds,
        {each.name: len(each.shape or ()) for each in export.inputs},
        [(each.name, each.dtype) for each in export.outputs],
        options.outputs,
        {name: x for name, x in options.constants.items() if plain(name) not in names},
    )
    # Only a run shows whether the source is random. If the export alone is, that is a mismatch.
    fetches = [replace(fetch, is_random=False) for fetch in alone.fetches]
    return replace(alone, reference=PythonReference(source, interface), fetches=fetches)
