import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

import modelfix
from modelfix.reports.progress import Display
from tests.support import SAMPLES


def test_a_folder_is_searched_and_mirrored_and_one_failure_stops_nothing():
    for folder in ("zoo/a", "zoo/b/c"):
        Path(folder).mkdir(parents=True)
        shutil.copy(SAMPLES / "twins-symbol.json", folder)
    Path("zoo/a/cut-symbol.json").write_text('{"nodes": [')
    Path("zoo/a/settings.json").write_text("{}")
    for _ in range(2):
        report = modelfix.repair("zoo", out_dir="zoo/out", validate=False)
        assert [model.verdict for model in report.models] == ["failed", "skipped", "skipped"]
    assert report.exit_code == 2
    assert sorted(map(str, Path().rglob("*.onnx"))) == [
        "zoo/out/a/twins-fixed/twins.onnx",
        "zoo/out/b/c/twins-fixed/twins.onnx",
    ]


def test_both_files_of_a_model_are_one_model():
    assert len(modelfix.check(SAMPLES / "model.json", SAMPLES / "model.params").models) == 1


def test_a_folder_without_models_is_an_error():
    assert modelfix.check(".").exit_code == 2


def zoo(count):
    for number in range(count):
        Path(f"zoo/{number}").mkdir(parents=True)
        for name in ("model.json", "model.params"):
            shutil.copyfile(SAMPLES / name, f"zoo/{number}/{name}")


def test_jobs_keep_the_order_and_count_what_is_done():
    zoo(3)
    counts = []
    report = modelfix.check("zoo/*/model.json", jobs=2, tally=lambda *count: counts.append(count))
    assert [model.path for model in report.models] == [f"zoo/{n}/model.json" for n in range(3)]
    assert counts == [(done, 3) for done in range(4)]


@pytest.mark.usefixtures("in_one_process")
def test_resume_skips_only_what_is_done_and_unchanged():
    def resumed(**options):
        report = modelfix.repair("zoo", out_dir="out", validate=False, resume=True, **options)
        assert report.exit_code == 0
        return [model.resumed for model in report.models], report.models

    zoo(3)
    first = modelfix.repair("zoo", out_dir="out", validate=False).models
    with Path("zoo/1/model.json").open("a") as graph:
        graph.write("\n")
    Path("out/2/model-fixed/model.onnx").unlink()
    flags, models = resumed()
    assert flags == [True, False, False]
    assert replace(models[0], resumed=False) == first[0]
    assert resumed(prefix="p")[0] == [False] * 3


def test_the_bar_on_a_terminal_shows_how_far_a_batch_is():
    display, console = Display(), Console(force_terminal=True, width=80, record=True)
    display.tally(1, 4)
    display("[bold]a.onnx: reading")
    console.print(display)
    assert "━ [1/4] [bold]a.onnx: reading" in console.export_text()
