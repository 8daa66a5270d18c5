import shutil
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from modelfix.running.output_folder import OutputFolder
from tests.support import SAMPLES, mlp, refusal, repair, save

FOLDER = Path("model-fixed")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_the_same_input_gives_the_same_bytes_and_nothing_else_is_left():
    repair(SAMPLES / "model.json")
    repair(SAMPLES / "model.json", out_dir="deep/other")
    assert contents(FOLDER) == contents("deep/other")
    assert sorted(path.name for path in FOLDER.iterdir()) == [
        ".modelfix.json",
        "model.json",
        "model.onnx",
        "model.params",
    ]


def test_an_earlier_runs_files_are_replaced():
    repair(SAMPLES / "model.json")
    before = contents(FOLDER)
    assert repair(SAMPLES / "model.json", prefix="p").exit_code == 0
    assert all(content != before[name] for name, content in contents(FOLDER).items())


def test_a_users_file_is_never_replaced():
    FOLDER.mkdir()
    (FOLDER / "model.onnx").write_text("mine")
    report = repair(SAMPLES / "model.json")
    assert (report.exit_code, report.files, contents(FOLDER)) == (2, (), {"model.onnx": b"mine"})


def test_a_result_that_was_edited_since_is_kept():
    repair(SAMPLES / "model.json")
    (FOLDER / "model.json").write_text("edited")
    assert "changed since" in repair(SAMPLES / "model.json").findings[-1].message
    assert (FOLDER / "model.json").read_text() == "edited"


def test_the_source_is_never_replaced():
    for name in ("model.json", "model.params"):
        shutil.copy(SAMPLES / name, name)
    before = contents(".")
    assert "is a source file" in refusal("model.json", "cannot-write", exit_code=2, out_dir=".")
    assert contents(".") == before


def test_repairing_a_result_into_its_own_folder_loses_nothing():
    repair(SAMPLES / "model.json")
    before = contents(FOLDER)
    assert repair(FOLDER / "model.json").exit_code == 2
    assert contents(FOLDER) == before


def test_a_failure_takes_the_earlier_export_with_it():
    path = save(mlp(), data=(2, 4))
    repair(path)
    Path("model-0000.params").write_bytes(Path("model-0000.params").read_bytes()[:99])
    refusal(path, "broken-weights")


def test_two_models_can_share_a_folder():
    for name in ("twins", "scopes", "twins"):
        assert repair(SAMPLES / name, out_dir="out").exit_code == 0
    assert sorted(path.name for path in Path("out").glob("*.onnx")) == ["scopes.onnx", "twins.onnx"]


def test_a_folder_that_cannot_be_made():
    Path("file").write_text("")
    refusal(SAMPLES / "twins", "cannot-write", exit_code=2, out_dir="file/out")


def test_a_disk_that_fills_up_leaves_the_earlier_pair_of_files(monkeypatch):
    def fill_up(weights):
        yield b"half"
        raise OSError(28, "No space left on device")

    repair(SAMPLES / "model.json", onnx=False)
    before = contents(FOLDER)
    monkeypatch.setattr("modelfix.formats.mxnet.importer.params_bytes", fill_up)
    assert "No space left" in refusal(
        SAMPLES / "model.json", "cannot-write", exit_code=2, prefix="p"
    )
    assert contents(FOLDER) == before
    assert len(list(FOLDER.iterdir())) == len(before)


def count_in_turns(folder):
    for _ in range(50):
        with OutputFolder(folder, "model") as output:
            output.stage({}, [])
            counter = folder.with_name("counter")
            counter.write_text(str(int(counter.read_text()) + 1))


def test_runs_into_one_folder_take_turns_and_leave_no_lock(tmp_path):
    (tmp_path / "counter").write_text("0")
    (tmp_path / "out").mkdir()
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        list(pool.map(count_in_turns, [tmp_path / "out"] * 4))
    assert (tmp_path / "counter").read_text() == "200"
    assert not list(tmp_path.glob("out/*"))


def test_a_disk_that_fills_up_at_any_write_leaves_the_folder_as_it_was(monkeypatch):
    def opening(path, mode="r", *arguments, real=Path.open, **keywords):
        if "w" in mode and next(writes) == failing:
            raise OSError(28, "No space left on device")
        return real(path, mode, *arguments, **keywords)

    repair(SAMPLES / "model.json")
    before = contents(FOLDER)
    monkeypatch.setattr(Path, "open", opening)
    # The graph, the weights, the export and the record.
    for failing in range(4):  # noqa: B007
        writes = count()
        report = repair(SAMPLES / "model.json", prefix="p")
        assert (report.exit_code, report.files, contents(FOLDER)) == (2, (), before)


def test_a_result_that_was_edited_keeps_the_earlier_export_too():
    repair(SAMPLES / "model.json")
    (FOLDER / "model.json").write_text("edited")
    before = contents(FOLDER)
    assert (repair(SAMPLES / "model.json", prefix="p").exit_code, contents(FOLDER)) == (2, before)
