import os
from importlib import import_module

import pytest

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}
pytest.register_assert_rewrite(
    "tests.support",
    "tests.tensorflow_support",
    "tests.onnx_support",
    "tests.formats.mxnet.operators.harness",
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_one_process(monkeypatch):
    """The same runtimes do the same work, without the seconds that each new process costs."""
    from modelfix.running.jobs import Job, perform
    from modelfix.validation import child

    start_child = child._wait_for

    def work_here(module, folder, environment):
        if not module.endswith((".runtime", ".onnx.reference", ".tensorflow.reference")):
            return start_child(module, folder, environment)
        child.answer(import_module(module)._work, folder)
        return 0

    monkeypatch.setattr(child, "_wait_for", work_here)
    monkeypatch.setattr(
        "modelfix.running.batch.perform_apart", lambda job, tell, _: perform(job, tell)
    )
    monkeypatch.setattr(Job, "needs_own_process", False)
