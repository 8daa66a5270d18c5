"""What a search makes of links and odd entries, and of names that are not UTF-8."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import modelfix
from modelfix.formats.tensorflow.importer.locate import stated_checkpoint
from tests.each_format import KINDS, sound_model
from tests.onnx_support import dense, failure, gate
from tests.processes import finish, without_roots_rights
from tests.support import SAMPLES, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

LATIN_1 = os.fsdecode("café".encode("latin-1"))


def twins(folder):
    Path(folder).mkdir(parents=True)
    shutil.copy(SAMPLES / "twins-symbol.json", folder)


@pytest.mark.parametrize("kind", KINDS)
def test_a_linked_subfolder_is_followed(kind):
    path, _ = sound_model(kind)
    Path("zoo").mkdir()
    Path("zoo/linked").symlink_to("../model")
    report = repair("zoo", out_dir="out")
    assert (Path(report.path), report.exit_code) == ("zoo/linked" / path.relative_to("model"), 0)
    assert all(re.match("out/(linked|model-fixed)/", name) for name in report.files)


def test_each_folder_is_entered_once_and_by_its_own_name_if_it_can_be():
    twins("zoo/real"), twins("elsewhere/deep"), twins("unrelated")
    links = {"zoo/alias": "real", "zoo/out1": "../elsewhere", "zoo/out2": "../elsewhere/deep"}
    links |= {"zoo/real/loop": "..", "zoo/up": "..", "elsewhere/back": "../zoo"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    found = [model.path for model in modelfix.check("zoo").models]
    assert found == ["zoo/real/twins-symbol.json", "zoo/out1/deep/twins-symbol.json"]


@pytest.mark.parametrize(
    "name",
    [
        *("a-symbol.json", "a.json", "a.params", "a.onnx", "a.ckpt.meta", "saved_model.pb"),
        *("a.h5", "a.keras", "model.tar.gz", "latest", "v1.2"),
    ],
)
def test_a_dangling_link_is_reported(name):
    twins("zoo")
    Path("zoo", name).symlink_to("gone")
    sound, dangling = modelfix.repair("zoo", validate=False).models
    assert sound.exit_code == 0
    for report in (dangling, repair(f"zoo/{name}")):
        assert f"zoo/{name} is a link to gone, which is not" in failure(report, "not-a-model", 2)


def test_dangling_links_that_are_no_models_do_not_matter():
    twins("zoo"), dense("zoo/model.onnx")
    for name in ("notes.txt", ".#model.onnx"):
        Path("zoo", name).symlink_to("gone")
    assert len(modelfix.check("zoo").models) == 2
    Path("zoo/a-symbol.json").symlink_to("gone")
    assert gate("zoo", effort=0).exit_code == 0


def test_a_pipe_is_reported_and_never_opened():
    twins("zoo")
    for name in ("model.pb", "model.h5", "other.log"):
        os.mkfifo(f"zoo/{name}")
    Path("zoo/loop.onnx").symlink_to("loop.onnx")
    code, printed = finish("check", "zoo", "zoo/other.log", "--format", "json")
    codes = [
        model["exit_code"] for model in json.loads(printed[: printed.rindex("}") + 1])["models"]
    ]
    assert (code, codes, printed.count("is no ordinary file")) == (2, [1, 2, 2, 2, 2], 3)


def test_what_cannot_be_read_hides_no_other_model():
    twins("zoo/a-closed"), twins("zoo/open")
    Path("zoo/open/private.key").touch(0)
    Path("zoo/a-closed").chmod(0)
    try:
        code, printed = finish("repair", "zoo", "--no-onnx", preexec_fn=without_roots_rights)
    finally:
        Path("zoo/a-closed").chmod(0o700)
    assert (code, "zoo/a-closed cannot be read: Permission denied" in printed) == (2, True)
    assert Path("open/twins-fixed/twins-symbol.json").exists(), printed


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("stated", ["m.ckpt", r"C:\Users\me\m.ckpt"])
def test_a_checkpoint_file_with_old_line_ends_or_a_typed_path(stated):
    for name in ("m.ckpt.index", "b.ckpt.index"):
        Path(name).touch()
    lines = [f'model_checkpoint_path: "{stated}"', 'all_model_checkpoint_paths: "b.ckpt"']
    Path("checkpoint").write_bytes("\r".join(lines).encode())
    assert stated_checkpoint(Path()) == Path("m.ckpt")


def test_models_of_one_name_each_get_a_folder():
    for name in (
        "model.json",
        "model-symbol.json",
        "model-symbol.json.json",
        "model.json-symbol.json",
    ):
        shutil.copy(SAMPLES / "twins-symbol.json", name)
    report = modelfix.repair(".", validate=False)
    assert len({Path(model.files[0]).parent for model in report.models}) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_name_in_latin_1(kind, monkeypatch):
    path, _ = sound_model(kind, Path(LATIN_1, LATIN_1))
    monkeypatch.chdir(LATIN_1)
    path = path.relative_to(LATIN_1)
    report = repair(path, validate=True, effort=0, out_dir=f"out-{LATIN_1}")
    assert (report.verdict, report.exit_code) == ("verified", 0), report.findings
    (export,) = (name for name in report.files if name.endswith(".onnx"))
    assert gate(export, against=path, effort=0).verdict == "verified"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "saved model"])
def test_a_file_name_in_latin_1(kind):
    path, _ = sound_model(kind)
    for file in Path("model").glob("[ms]*"):
        file.rename(file.with_name(LATIN_1 + file.name))
    report = repair(path.with_name(LATIN_1 + path.name), validate=True, effort=0)
    assert (report.verdict, report.exit_code) == ("verified", 0), report.findings


def test_an_onnx_file_in_latin_1_that_holds_its_weights():
    assert repair(dense(f"{LATIN_1}.onnx"), validate=True, effort=0).verdict == "verified"


@pytest.mark.parametrize("format", ["text", "json", "junit", "sarif", "github", "html"])
def test_each_report_takes_a_name_in_latin_1(format):
    from typer.testing import CliRunner

    from modelfix.cli import app

    twins(LATIN_1)
    for flags in ([], ["--report", f"{LATIN_1}/report"]):
        result = CliRunner().invoke(app, ["check", LATIN_1, "--format", format, *flags])
        assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert "caf" in Path(LATIN_1, "report").read_text("utf-8")
