import os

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


class InThisProcess:
    """A stand-in for `Child` that does the work itself."""

    folder = None

    def call(self, work, job, progress, seconds):
        return work(job, progress)

    def memory(self):
        return 0

    def close(self):
        pass


@pytest.fixture
def in_one_process(monkeypatch):
    """The same runtimes do the same work, without the seconds that each new process costs."""
    from modelfix.running.jobs import Job, perform
    from modelfix.validation import child

    start_child = child.Child

    def start(name, environment, own_group):
        if name.endswith(
            (".runtime", ".onnx.reference", ".tensorflow.reference", ".keras.reference")
        ):
            return InThisProcess()
        return start_child(name, environment, own_group)

    monkeypatch.setattr(child, "Child", start)
    monkeypatch.setattr(
        "modelfix.running.batch.perform_apart", lambda job, tell, _: perform(job, tell)
    )
    monkeypatch.setattr(Job, "needs_own_process", False)
