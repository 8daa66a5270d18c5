"""Random models: the export, the repair and the reference must give their own Keras's answers."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tf_keras

from modelfix.validation.child import ChildError
from tests.formats.keras.harness import answers
from tests.formats.keras.releases.cases import ON_TENSORFLOW, TF2
from tests.formats.keras.releases.random_models import COUNT, random_case, write_all
from tests.formats.keras.releases.recorded import PYTHONS, read, write_with_old_keras
from tests.formats.keras.transforms.support import assert_export_agrees, file_of, loaded
from tests.support import assert_agree, repair, rules
from tests.validation.keras.support import reference_answers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("in_one_process"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.parametrize("release", ON_TENSORFLOW),
]
# Several layers in a row round more than one does. The verdict allows as much.
SHARE = 1e-4


@pytest.fixture(scope="module")
def written_by(tmp_path_factory):
    @cache
    def written(release):
        folder = tmp_path_factory.mktemp("random")
        if release in TF2:
            Path(folder, release).mkdir()
            write_all(tf_keras, release, folder / release)
        elif os.environ.get(PYTHONS[release]):
            write_with_old_keras(release, folder, "random")
        else:
            pytest.skip(f"{PYTHONS[release]} is not set")
        return {
            seed: read(folder, f"{release}/random{seed}", random_case(release, seed))
            for seed in range(COUNT)
            if Path(folder, release, f"random{seed}.npz").exists()
        }

    return written


def test_enough_draws_make_a_model(release, written_by):
    """Keras 2.2.4 refuses about half, in which a mask reaches a layer that takes none."""
    assert len(written_by(release)) > COUNT / 3


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_model(release, seed, written_by):
    written = written_by(release).get(seed)
    if not written or not all(np.isfinite(each).all() for each in written.answers):
        pytest.skip("its Keras cannot run this draw")
    report = repair(written.path, out_dir="out", **written.options)
    assert_export_agrees(report, written, SHARE)
    try:
        assert_agree(reference_answers(written), written.answers, SHARE)
    except ChildError as error:
        assert "its release gave the first cell's state" in str(error)
    if file_of(report, ".keras"):
        assert_agree(answers(loaded(report), *written.inputs), written.answers, SHARE)
    else:
        assert "not-in-keras3" in rules(report)
