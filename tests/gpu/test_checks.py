"""Keep the GPU checks and their recorded answers in working order on a machine without a GPU."""

import pytest

from tests.gpu.checks import checks

ON_CPU = checks("cpu")


@pytest.mark.usefixtures("in_one_process")
@pytest.mark.parametrize("name", ON_CPU)
def test_on_the_cpu(name):
    assert ON_CPU[name]()


def test_without_a_gpu_they_fail(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(AssertionError, match="--device cuda"):
        checks("cuda")["dense agrees"]()
