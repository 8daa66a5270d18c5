"""Hold the reference against the releases of Keras that it stands in for. Run with `-m slow`.

Where `PYTHONS` names a release's Python, that release writes and runs its cases now. Otherwise its
recorded files and answers are taken.
"""

import os
from functools import cache

import numpy as np
import pytest

from modelfix.core.options import Options
from modelfix.pipeline import Run
from tests.formats.keras.releases.cases import all_cases
from tests.formats.keras.releases.recorded import PYTHONS, read, recorded, write_with_old_keras
from tests.support import assert_agree

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_one_process")]


@pytest.fixture(scope="module")
def written_by(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    write_once = cache(write_with_old_keras)

    def written(name):
        release = all_cases()[name].release
        if not os.environ.get(PYTHONS.get(release, "")):
            return recorded(name)
        write_once(release, folder)
        return read(folder, name)

    return written


@pytest.mark.parametrize("name", all_cases())
def test_the_reference_gives_the_releases_answers(name, written_by):
    written = written_by(name)
    run = Run(written.path, Options(**written.options), lambda step: None)
    assert run.loads()
    inference = run.format.prepare(run.model, run.options)
    reference = run.format.reference(run.model, inference, run.options)
    # The states of a stateful layer are not fed, so they start from zeros.
    feeds, outputs = (
        [each.place for each in ends if each.place.port >= 0]
        for ends in (inference.feeds, inference.fetches)
    )
    _, (got,) = reference.run(feeds, outputs, [[*map(np.ascontiguousarray, written.inputs)]])
    assert_agree(got, written.answers, 2e-5)
