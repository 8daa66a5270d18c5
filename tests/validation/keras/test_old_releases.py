"""Hold the reference against the releases of Keras that it stands in for. Run with `-m slow`.

Where `PYTHONS` names a release's Python, that release writes and runs its cases now. Otherwise its
recorded files and answers are taken.
"""

import os
from functools import cache

import pytest

from tests.formats.keras.releases.cases import all_cases
from tests.formats.keras.releases.recorded import PYTHONS, read, recorded, write_with_old_keras
from tests.support import assert_agree
from tests.validation.keras.support import reference_answers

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
    assert_agree(reference_answers(written), written.answers, 2e-5)
