"""Models in zips and tars, and archives that are damaged, too large or hostile."""

import gzip
import io
import shutil
import stat
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

import modelfix
from modelfix.core import limits
from modelfix.running import unpacking
from tests.capped import COMMANDS, assert_refused
from tests.core.test_each_limit import one_past
from tests.each_format import KINDS, contents, keras_zip, sound_model
from tests.onnx_support import dense, failure, gate
from tests.processes import finish, with_files_up_to
from tests.support import SAMPLES, mlp, repair, rules, save

pytestmark = pytest.mark.usefixtures("in_one_process")

SAMPLE = {name: (SAMPLES / name).read_bytes() for name in ("model.json", "model.params")}
TWINS = (SAMPLES / "twins-symbol.json").read_bytes()


@pytest.fixture(autouse=True)
def nothing_stays_unpacked(in_empty_folder, monkeypatch):
    temporary = Path(".temporary").absolute()
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    yield
    assert not [*temporary.iterdir()]


def pack(name, files, method=zipfile.ZIP_DEFLATED):
    """Write an archive of the kind that its name says. A `TarInfo` is a member without content."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith((".zip", ".mar")):
        with zipfile.ZipFile(name, "w", method) as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return name
    compression = {".gz": "gz", ".tgz": "gz", ".xz": "xz", ".bz2": "bz2"}.get(Path(name).suffix, "")
    with tarfile.open(name, f"w:{compression}") as archive:
        for member, content in files.items():
            info = member if isinstance(member, tarfile.TarInfo) else tarfile.TarInfo(member)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return name


def special(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def paths_of(report):
    return [model.path for model in report.models]


@pytest.mark.parametrize("name", ["model.tar.gz", "model.zip", "model.tar.xz"])
def test_the_sample_is_verified_with_no_flags_and_gives_the_same_bytes(name):
    repair(SAMPLES / "model.json", out_dir="unpacked")
    (report,) = modelfix.repair(pack(name, SAMPLE)).models
    assert (report.verdict, report.exit_code) == ("verified", 0)
    assert (report.path, report.weights) == (f"{name}/model.json", f"{name}/model.params")
    assert contents("model-fixed") == contents("unpacked")


@pytest.mark.parametrize("kind", KINDS)
def test_each_format_under_each_command(kind):
    path, _ = sound_model(kind)
    unpacked = repair(path, out_dir="unpacked")
    archive = pack("model.tgz", {f"./{name}": data for name, data in contents("model").items()})
    shutil.rmtree("model")
    assert repair(archive, out_dir="out").exit_code == 0
    assert contents("out") == contents("unpacked")
    member = str(archive / path.relative_to("model"))
    assert paths_of(modelfix.check(archive)) == [modelfix.inspect(archive).path] == [member]
    (export,) = (name for name in unpacked.files if name.endswith(".onnx"))
    assert gate(export, against=archive, effort=0).verdict == "verified"


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, zipfile.ZIP_STORED) for name in ("a.tar", "a.tar.bz2", "a.mar")),
        *(("a.zip", method) for method in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)),
    ],
)
def test_other_kinds_of_archive(name, method):
    assert modelfix.inspect(pack(name, SAMPLE, method)).weights == f"{name}/model.params"


def test_the_content_says_which_kind_it_is():
    Path(pack("a.zip", SAMPLE)).rename("MODEL.TAR.GZ")
    Path(pack("a.tar.xz", SAMPLE)).rename("model.zip")
    assert modelfix.check("MODEL.TAR.GZ", "model.zip", onnx=False).models[1].format == "mxnet"


def test_what_windows_and_macos_put_into_a_zip():
    sound_model("checkpoint")
    files = {f"run\\{name}": data for name, data in contents("model").items()}
    sidecars = {
        f"{at}run/._{name}": b"\0\5\26\7" for name in contents("model") for at in ("", "__MACOSX/")
    }
    report = repair(pack("a.zip", {"run\\": b"", **files, **sidecars}))
    assert (report.path, report.exit_code) == ("a.zip/run/model.ckpt.meta", 0)


def test_several_models_are_a_batch_and_each_can_be_named():
    files = {"a/twins-symbol.json": TWINS, "b/cut-symbol.json": b"{", "README": b"A zoo"}
    archive = pack("zoo.zip", files | {f"c/{name}": data for name, data in SAMPLE.items()})
    report = modelfix.repair(archive, validate=False, out_dir="out")
    assert paths_of(report) == [f"zoo.zip/{n}" for n in (*[*files][:2], "c/model.json")]
    assert [model.exit_code for model in report.models] == [0, 2, 0]
    assert {*map(str, Path().rglob("*.onnx"))} == {
        "out/a/twins-fixed/twins.onnx",
        "out/c/model-fixed/model.onnx",
    }
    with pytest.raises(modelfix.UsageError, match=r"3 models.*zoo\.zip/c/model\.json"):
        modelfix.inspect(archive)
    assert modelfix.inspect("zoo.zip/c/model.params").path == "zoo.zip/c/model.json"
    export = "out/c/model-fixed/model.onnx"
    assert "zoo.zip holds several" in failure(gate(export, against=archive), "wrong-option", 2)
    missing = failure(repair("zoo.zip/c/other.json"), "not-a-model", 2)
    assert missing.startswith("zoo.zip/c/other.json does not exist")


def test_a_folder_of_archives_is_unpacked_one_at_a_time(monkeypatch):
    def counting(archive, folder, unpack=unpacking.unpack):
        unpack(archive, folder)
        at_once.append(len([*Path(".temporary").rglob("twins-symbol.json")]))

    at_once = []
    monkeypatch.setattr(unpacking, "unpack", counting)
    for name in ("a/model.tar.gz", "a/model.zip", "b/model.tar.gz", "c/model.tar.gz"):
        pack(name, {"twins-symbol.json": TWINS})
    pack("pictures.zip", {"cat.png": b"", "../never-unpacked": b""})
    report = modelfix.repair(".", validate=False)
    assert [model.files[-1] for model in report.models] == [
        f"{folder}/twins-fixed/twins.onnx"
        for folder in ("a/model-tar-gz", "a/model-zip", "b/model-tar-gz", "c/model-tar-gz")
    ]
    assert max(at_once) == 2  # The search leaves its last one for that model's turn.


def test_a_searched_data_set_is_a_warning_and_a_damaged_archive_an_error(monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", limits.Limit(2, "members", limits.BAD_ARCHIVE))
    pack("images.tar", dict.fromkeys("abcd", b""))
    assert [(rules(m), m.exit_code) for m in modelfix.check(".").models] == [(["bad-archive"], 0)]
    Path("model.tar.gz").write_text("version https://git-lfs.github.com/spec/v1")
    assert "Git LFS" in failure(modelfix.check(".").models[1], "bad-archive", 2)


def test_the_flag_that_a_report_prints_works_on_the_archive():
    save(mlp(), data=(2, 4))
    weights = Path("model-0000.params").read_bytes()
    epochs = {f"model-000{epoch}.params": weights for epoch in (1, 2)}
    archive = pack(
        "run.zip", {"model-symbol.json": Path("model-symbol.json").read_bytes(), **epochs}
    )
    report = repair(archive)
    assert report.assumptions[0].flags == ("--params", "run.zip/model-0002.params")
    assert ".temporary" not in repr(report)
    stated = repair(archive, params="run.zip/model-0001.params")
    assert (stated.weights, stated.assumptions) == ("run.zip/model-0001.params", ())


def test_settings_and_resume():
    def resumed():
        report = modelfix.repair(config="modelfix.toml", validate=False, resume=True, out_dir="out")
        assert paths_of(report) == ["zoo.zip/a-symbol.json", "zoo.zip/b-symbol.json"]
        assert [model.export.opset for model in report.models] == [14, 15]
        return [model.resumed for model in report.models]

    tables = [("zoo.zip", 14), ("zoo.zip/b", 15)]
    Path("modelfix.toml").write_text(
        "".join(f'[[models]]\npath = "{p}"\nopset = {n}\n' for p, n in tables)
    )
    pack("zoo.zip", {"a-symbol.json": TWINS, "b-symbol.json": TWINS})
    assert [resumed(), resumed()] == [[False, False], [True, True]]
    pack("zoo.zip", {"a-symbol.json": TWINS, "b-symbol.json": TWINS + b"\n"})
    assert resumed() == [True, False]


def test_a_worker_that_lacks_the_unpacked_files_unpacks_them():
    """As on another machine of a cluster."""
    from modelfix.core.options import Options
    from modelfix.running.jobs import Job, perform

    archive = Path(pack("a.zip", SAMPLE))
    job = Job("check", archive / "model.json", Options(), unpacked={archive: Path("elsewhere")})
    assert perform(job, print).weights == "a.zip/model.params"


def test_exports_in_an_archive_are_validated():
    archive = pack("exports.zip", {"model.onnx": dense().read_bytes(), **SAMPLE})
    report = gate(archive, against="model.onnx", effort=0)
    assert (report.path, report.verdict) == ("exports.zip/model.onnx", "verified")


def test_a_report_never_replaces_the_archive():
    before = Path(pack("model.zip", SAMPLE)).read_bytes()
    code, printed = finish("check", "model.zip", "--report", "model.zip", "--format", "json")
    assert (code, Path("model.zip").read_bytes()) == (2, before), printed


def test_zips_that_are_models_are_not_unpacked(monkeypatch):
    monkeypatch.setattr(unpacking, "unpack", None)
    _, weights = sound_model("keras")
    parts = {"config.json": Path("model/model.json").read_bytes(), "metadata.json": b"{}"}
    archive = pack("model.zip", parts | {"model.weights.h5": weights.read_bytes()})
    assert modelfix.inspect(archive).format == "keras"
    for name in ("model.pt", "checkpoint.pth.tar"):
        Path(pack("saved.zip", {"archive/data.pkl": b"", **SAMPLE})).rename(name)
        assert modelfix.check(name).models[0].path == name


def test_an_archive_inside_an_archive_is_reported_if_it_may_hold_a_model():
    inner = {
        name: Path(pack(name, files)).read_bytes()
        for name, files in (("more.zip", SAMPLE), ("code.tar.gz", {"train.py": b""}))
    }
    report = modelfix.check(pack("zoo.zip", {"twins-symbol.json": TWINS, **inner}))
    assert paths_of(report) == ["zoo.zip/twins-symbol.json", "zoo.zip/more.zip"]
    assert "zoo.zip/more.zip is an archive inside" in failure(report.models[1], "bad-archive", 2)


def test_an_archive_without_models():
    assert "no model in empty.zip" in failure(repair(pack("empty.zip", {})), "not-a-model", 2)


def test_a_full_temporary_folder():
    code, printed = finish("check", pack("a.zip", SAMPLE), preexec_fn=with_files_up_to(200))
    assert (code, "MF205" in printed, "TMPDIR" in printed) == (2, True, True)


@pytest.mark.parametrize("ending", ["zip", "tar.gz"])
@pytest.mark.parametrize(
    "name", ["../../../landed", "a/../../../../landed", "..\\landed", "ABSOLUTE", "C:landed"]
)
def test_a_member_that_would_land_outside(name, ending):
    name = name.replace("ABSOLUTE", f"{Path.cwd()}/landed")
    archive = pack(f"model.{ending}", {**SAMPLE, name: b"planted"})
    shown = name.replace("\\", "/") if ending == "zip" else name
    for command in COMMANDS:
        assert_refused(command, archive, "bad-archive", f"{shown} would land outside")
    assert not [*Path().rglob("*landed")]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        *((kind, "is a link") for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE)),
        *((kind, "is a device") for kind in (tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE)),
    ],
)
def test_a_tar_member_that_is_no_file(kind, words):
    archive = pack("model.tar", {**SAMPLE, special("odd", kind, "model.json"): b""})
    assert_refused("repair", archive, "bad-archive", f"odd {words}")


@pytest.mark.parametrize(
    ("kind", "words"), [(stat.S_IFLNK, "is a link"), (stat.S_IFCHR, "is a device")]
)
def test_a_zip_member_that_is_no_file(kind, words):
    info = zipfile.ZipInfo("odd")
    info.external_attr = (kind | 0o777) << 16
    assert_refused(
        "repair", pack("model.zip", {**SAMPLE, info: b"model.json"}), "bad-archive", f"odd {words}"
    )


def test_a_keras_file_with_a_member_that_would_land_outside():
    with zipfile.ZipFile(keras_zip(), "a") as archive:
        archive.writestr("assets/../../landed", b"planted")
    for command in COMMANDS:
        assert_refused(command, "model.keras", "bad-archive", "assets/../../landed would land")


def test_a_keras_file_in_an_archive_is_a_model():
    report = repair(pack("model.tar.gz", {"1/model.keras": keras_zip().read_bytes()}))
    assert (report.path, report.exit_code) == ("model.tar.gz/1/model.keras", 0)


def test_members_that_clash():
    assert_refused(
        "check", pack("a.zip", {"a": b"", "a/b": b""}), "bad-archive", "cannot be unpacked"
    )


def test_an_encrypted_zip():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("model.json", TWINS)
        archive.getinfo("model.json").flag_bits |= 1
    assert_refused("check", "a.zip", "bad-archive", "it is encrypted")


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_that_is_cut_off_is_refused(name):
    whole = Path(pack(name, {"twins-symbol.json": TWINS, "other": bytes(range(256))})).read_bytes()
    used = len(whole.rstrip(b"\0")) if name == "a.tar" else len(whole)
    # A tar that is cut between two members looks whole to tarfile.
    for length in {*range(0, used, 37), *range(0, used, 512), used - 1}:
        Path(name).write_bytes(whole[:length])
        failure(modelfix.check(name).models[0], "bad-archive", 2)


def test_a_changed_weight_in_a_tar_gz_is_caught_by_its_checksum():
    content = bytearray(gzip.compress(Path(pack("a.tar", SAMPLE)).read_bytes(), compresslevel=0))
    content[content.index(SAMPLE["model.params"][200:232])] ^= 1
    Path("a.tar.gz").write_bytes(content)
    assert "CRC" in failure(repair("a.tar.gz"), "bad-archive", 2)


def test_an_archive_under_another_name_gets_the_true_cause():
    for kind in ("tar", "tar.xz", "tar.bz2", "zip"):
        Path(pack(f"a.{kind}", SAMPLE)).rename("download")
        assert "download is an archive" in failure(repair("download"), "not-a-model", 2)
    Path("a.tar").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(99))
    assert "Zstandard" in failure(repair("a.tar"), "bad-archive", 2)
    Path("weights.bin").write_bytes(bytes(range(255, 0, -1)))
    assert "is a binary file" in failure(repair("weights.bin"), "not-a-model", 2)


def headers_only(*headers):
    """Write a tar of headers, which claim content that is not there."""
    Path("a.tar.gz").write_bytes(gzip.compress(b"".join(headers), compresslevel=1))
    return "a.tar.gz"


def header(name, size=0, kind=tarfile.REGTYPE):
    info = special(name, kind)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def zip_of_members(count):
    return pack("a.zip", dict.fromkeys(map(str, range(count)), b""), zipfile.ZIP_STORED)


def tar_of_members(count):
    return headers_only(header("same") * count, bytes(1024))


def zip_of_folders(count):
    """Few members, each of which is in folders of its own."""
    names = [f"{number}{'/a' * 63}" for number in range(count // 64)]
    return pack("a.zip", dict.fromkeys([*names, *"bcd"[: count % 64]], b""))


def zip_of_bytes(size):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name, share in (("first", size // 2), ("second", size - size // 2)):
            archive.writestr(name, b"")
            archive.getinfo(name).file_size = share
    return "a.zip"


def tar_of_bytes(size):
    return headers_only(header("first", 512), bytes(512), header("second", size - 512))


def zip_of_depth(count):
    return pack("a.zip", {"/".join("a" * count): b""})


def tar_of_depth(count):
    return pack("a.tar", {"/".join("a" * count): b""})


@pytest.mark.parametrize(
    ("limit", "writer"),
    [
        pytest.param(limits.ARCHIVE_MEMBERS, zip_of_members, marks=pytest.mark.slow),
        pytest.param(limits.ARCHIVE_MEMBERS, tar_of_members, marks=pytest.mark.slow),
        (limits.ARCHIVE_MEMBERS, zip_of_folders),
        (limits.ARCHIVE_BYTES, zip_of_bytes),
        (limits.ARCHIVE_BYTES, tar_of_bytes),
        (limits.ARCHIVE_DEPTH, zip_of_depth),
        (limits.ARCHIVE_DEPTH, tar_of_depth),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_an_archive_one_past_a_limit(limit, writer):
    path = writer(limit.most + 1)
    for command in COMMANDS:
        assert_refused(command, path, "bad-archive", one_past(limit))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_tar_header_one_block_past_its_limit(command):
    most = limits.TAR_HEADER_BYTES.most
    path = headers_only(header("name", most, tarfile.GNUTYPE_LONGNAME))
    assert_refused(command, path, "bad-archive", f"{most + 512:,} bytes of headers")
