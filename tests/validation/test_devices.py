"""What is claimed about the GPU. There is none here, so a CPU session plays one that CUDA left."""

import pytest

from modelfix.validation import runtime, session
from modelfix.validation.child import CRASHED, ChildError
from tests.support import SAMPLES, repair, rules

pytestmark = pytest.mark.usefixtures("in_one_process")


def validated(**options):
    return repair(SAMPLES / "twins", validate=True, **options)


@pytest.fixture
def cuda_takes_no_node(monkeypatch):
    monkeypatch.setattr(session, "require_gpu", lambda: None)
    monkeypatch.setattr(session, "open_on_cuda", session.open_session)


@pytest.fixture
def cuda_crashes(monkeypatch):
    run_child = runtime.run_child

    def crash_unless_on_cpu(module, job, *rest):
        if job.get("device", "cpu") != "cpu":
            raise ChildError("killed by SIGSEGV", CRASHED)
        return run_child(module, job, *rest)

    monkeypatch.setattr(runtime, "run_child", crash_unless_on_cpu)
    monkeypatch.setattr(runtime, "has_driver", lambda: True)


CAUSES = [("cuda_takes_no_node", "none of the model's nodes"), ("cuda_crashes", "SIGSEGV")]


@pytest.mark.parametrize(("fault", "cause"), CAUSES)
def test_cuda_fails_if_the_cpu_did_the_work(fault, cause, request):
    request.getfixturevalue(fault)
    report = validated(device="cuda", strict=True)
    assert (report.verdict, report.exit_code, rules(report)[-1]) == ("failed", 2, "wrong-option")
    assert cause in report.findings[-1].message


@pytest.mark.parametrize(("fault", "cause"), CAUSES)
def test_auto_says_why_it_left_the_gpu(fault, cause, request):
    request.getfixturevalue(fault)
    report = validated()
    assert (report.verdict, report.validation.provider) == ("verified", "CPUExecutionProvider")
    assert any(cause in note and "ran on the CPU" in note for note in report.validation.notes)


@pytest.mark.parametrize(("error", "is_said"), [(session.NoCuda, True), (session.NoGpu, False)])
def test_auto_reports_a_broken_driver_and_not_a_missing_gpu(error, is_said, monkeypatch):
    def require_gpu():
        raise error("the NVIDIA driver says: so")

    monkeypatch.setattr(session, "require_gpu", require_gpu)
    assert any("driver says" in note for note in validated().validation.notes) == is_said


def test_the_profile_names_the_provider_that_ran_the_nodes(cuda_takes_no_node, monkeypatch):
    monkeypatch.setattr(session, "CUDA", session.CPU)
    report = validated(device="cuda")
    assert (report.verdict, report.validation.cpu_nodes) == ("verified", ())
