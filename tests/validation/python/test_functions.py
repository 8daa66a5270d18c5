"""Exports against Python that is named, which runs in a child process, or against a function."""

import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import modelfix
from tests.onnx_support import failure, gate, write
from tests.support import rules

pytestmark = pytest.mark.usefixtures("in_one_process")
TANH = "(float[N, 6] x) => (float[N, 6] y) { y = Tanh(x) }"
SOURCE = "import numpy as np\n\ndef model(x):\n    return np.tanh(x)\n"
# Leaves a file if it is ever run.
TELLS = f"open('was-run', 'w').close()\n{SOURCE}"


def python(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_file_in_a_package_may_name_a_function_that_returns_the_model():
    python("src/pack/__init__.py", "")
    python("src/pack/layers.py", SOURCE)
    python("src/pack/build.py", "from .layers import model\ndef load(size=1): return model")
    report = gate(write(TANH), against="src/pack/build.py:load")
    assert report.verdict == "verified"
    assert report.validation.reference.endswith("running src/pack/build.py:load")
    assert "pack" not in sys.modules


def test_a_module_in_the_settings_is_sought_beside_them(monkeypatch):
    python("pack/layers.py", SOURCE)
    python("modelfix.toml", '[[models]]\npath = "model.onnx"\nagainst = "pack.layers:model"')
    write(TANH.replace("Tanh", "Sin"))
    Path("below").mkdir()
    monkeypatch.chdir("below")
    (report,) = modelfix.validate(config=Path.cwd().parent / "modelfix.toml").models
    failure(report, "mismatch")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("import os\nimport no_such_library", ["ModuleNotFoundError", "source.py, line 2"]),
        ("def model(x:\n", ["SyntaxError", "line 1"]),
        ("import sys\nsys.exit('usage')", ["SystemExit: usage", "line 2"]),
        ("other = 1", ["has no attribute 'model'"]),
        ("model = {'fc.weight': 1}", ["a dict cannot be called", "state_dict"]),
        ("def model(x):\n    return x[7, 7, 7]", ["IndexError", "line 2: return x[7, 7, 7]"]),
    ],
)
def test_a_source_that_cannot_be_used_exits_2_with_its_own_error(text, words):
    python("source.py", text)
    message = failure(gate(write(TANH), against="source.py:model"), "cannot-compare", 2)
    assert [each for each in words if each not in message] == []
    assert "Please report" not in message


def test_a_source_must_exist_and_have_a_name():
    path = write(TANH)
    assert "there is no file" in failure(gate(path, against="no.py:model"), "cannot-compare", 2)
    assert "source.py:model" in failure(gate(path, against="source.py"), "wrong-option", 2)


def test_a_crash_or_a_hang_fails_that_model_alone():
    faults = "\ndef crash(x):\n    import os\n    return os.abort() if x.max() > 9 else model(x)"
    python("source.py", f"{SOURCE}{faults}\ndef hang(x):\n    import time\n    time.sleep(99)")
    entries = [
        f'[[models]]\npath = "{write(TANH, f"{name}.onnx")}"\nagainst = "source.py:{name}"\n'
        for name in ("crash", "model", "hang")
    ]
    python("modelfix.toml", "".join(entries) + "timeout = 1")
    reports = modelfix.validate(config="modelfix.toml").models
    assert [(each.exit_code, rules(each)) for each in reports] == [
        (1, ["crashed"]),
        (0, []),
        (1, ["out-of-time"]),
    ]


def test_an_object_that_hangs_is_given_up():
    released = threading.Event()
    failure(gate(write(TANH), against=lambda x: released.wait(99), timeout=0.5), "out-of-time")
    released.set()


class Bomb:
    def __reduce__(self):
        return open, ("was-run", "w")


@pytest.mark.parametrize("name", ["model.pt", "model.PTH", "model.pt2", "it's.pkl"])
def test_a_pickle_is_never_loaded(name):
    Path(name).write_bytes(pickle.dumps(Bomb()))
    path = write(TANH)
    reports = [gate(path, against=name), gate(path, against=f"{name}:model"), gate(name)]
    for report in (*reports, *modelfix.repair(name).models):
        lines = failure(report, "pickled-model", 2).splitlines()
        code = [line[4:] for line in lines if line.startswith("    ")]
        assert len(code) == 3 and repr(name) in code[2]
        compile("\n".join(code), "source.py", "exec")
    assert not Path("was-run").exists()


def test_python_that_lies_in_a_searched_folder_is_not_run():
    python("zoo/source.py", TELLS)
    python("zoo/modelfix.toml", 'against = "source.py:model"')
    path = write(TANH, "zoo/source.py:model.onnx")
    assert gate("zoo").verdict == "ran"
    assert gate(write(TANH), against="zoo").verdict == "verified"
    assert gate("model.onnx", against=path).verdict == "verified"
    assert not Path("was-run").exists()


def test_a_function_may_change_its_input_and_answer_in_float64():
    def model(x):
        x *= 2
        return np.tanh(x.astype("float64") / 2)

    assert gate(write(TANH), against=model).verdict == "verified"
    assert gate(write(TANH), against=np.tanh).verdict == "verified"


def test_a_source_that_keeps_state_is_random():
    calls = []
    report = gate(write(TANH), against=lambda x: calls.append(x) or np.tanh(x) + len(calls))
    assert (report.verdict, rules(report)) == ("ran", ["random-source"])


def test_a_result_that_is_no_array_is_named():
    assert "is a set" in failure(gate(write(TANH), against=lambda x: {1}), "interface-mismatch")
    assert "None" in failure(gate("model.onnx", against=lambda x: None), "interface-mismatch")


def test_a_source_that_raises_on_real_data_is_not_passed_over():
    def model(x):
        assert x.min() >= 0, "negative"
        return np.tanh(x)

    np.savez("data.npz", **{"x": np.ones((1, 6), "f"), "1/x": -np.ones((1, 6), "f")})
    report = gate(write(TANH), against=model, data="data.npz")
    assert "sample 1 of the data\nAssertionError: negative" in failure(report, "cannot-compare", 2)


def test_a_sources_answers_can_be_recorded():
    gate(write(TANH), against=np.tanh, save_data="data.npz")
    assert gate("model.onnx", data="data.npz").verdict == "verified"
    failure(gate(write(TANH.replace("Tanh", "Sin")), data="data.npz"), "mismatch")
