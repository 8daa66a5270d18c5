import struct
from pathlib import Path

import numpy as np
import pytest

from modelfix import Refusal
from modelfix.formats.mxnet.importer.params import params_bytes, read_params
from tests.real_mxnet import mx
from tests.support import nd, normal, stored

FILE = Path("w.params")


def values(weight):
    data = b"".join(weight.chunks())
    assert len(data) == weight.byte_count
    return np.frombuffer(data, weight.dtype).reshape(weight.shape)


def assert_read_and_written_back(expected):
    weights = read_params(FILE)
    assert [weight.marker + weight.key for weight in weights] == list(expected)
    for weight, want in zip(weights, expected.values(), strict=True):
        assert values(weight).dtype == want.dtype
        np.testing.assert_array_equal(values(weight), want)
    assert b"".join(params_bytes(weights)) == FILE.read_bytes()


def write_records(*records, names=(b"w",)):
    listed = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    head = struct.pack("<3Q", 0x112, 0, len(records))
    FILE.write_bytes(head + b"".join(records) + struct.pack("<Q", len(names)) + listed)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]
)
def test_every_dtype(dtype):
    arrays = {"arg:w": abs(normal(2, 3) * 9).astype(dtype), "aux:é 名": np.ones(1, dtype)}
    mx.nd.save(str(FILE), {key: nd(array) for key, array in arrays.items()})
    assert_read_and_written_back(arrays)


@pytest.mark.parametrize(
    "header",
    [struct.pack("<3I", 2, 2, 3), struct.pack("<2I2q", 0xF993FAC8, 2, 2, 3)],
    ids=["V0", "V1"],
)
def test_old_layouts_read_as_mxnet_reads_them(header):
    write_records(header + struct.pack("<3i", 1, 0, 0) + normal(2, 3).tobytes())
    assert_read_and_written_back(stored(FILE))


def test_numpy_mode_has_scalars_and_empty_arrays():
    arrays = {"scalar": np.float32(3), "empty": np.zeros((0, 2), "float32"), "w": normal(2)}
    with mx.np_shape(), mx.util.np_array():
        mx.npx.save(str(FILE), {key: mx.np.array(array) for key, array in arrays.items()})
    assert_read_and_written_back(arrays)


@pytest.mark.parametrize("storage", ["row_sparse", "csr"])
@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_sparse_storage_gives_dense_values(storage, density, monkeypatch):
    monkeypatch.setattr("modelfix.formats.mxnet.importer.arrays.CHUNK_BYTES", 32)
    dense = normal(9, 3) * (np.random.default_rng(0).random((9, 3)) < density) + np.float32(0)
    mx.nd.save(str(FILE), {"w": nd(dense).tostype(storage), "after": nd(normal(2))})
    assert_read_and_written_back({"w": dense, "after": normal(2)})


def test_sparse_indices_out_of_range_are_refused():
    mx.nd.save(str(FILE), {"w": mx.nd.sparse.row_sparse_array((normal(1, 2), [77]), (99, 2))})
    FILE.write_bytes(FILE.read_bytes().replace(struct.pack("<q", 77), struct.pack("<q", 99)))
    with pytest.raises(Refusal, match="sparse indices of w are invalid"):
        values(read_params(FILE)[0])


def test_a_file_cut_anywhere_is_refused():
    mx.nd.save(str(FILE), {"w": nd(normal(2, 3)), "s": nd(normal(2, 2)).tostype("csr")})
    whole = FILE.read_bytes()
    for length in range(1, len(whole)):
        FILE.write_bytes(whole[:length])
        with pytest.raises(Refusal, match=r"w\.params is cut off"):
            read_params(FILE)


def test_a_header_that_claims_a_terabyte_is_refused():
    write_records(struct.pack("<IiIq3i", 0xF993FAC9, 0, 1, 2**38, 1, 0, 0))
    with pytest.raises(Refusal, match="needs at least 1,099,511"):
        read_params(FILE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"PK\x03\x04....", "an archive"),
        (b"something else entirely", "not an MXNet weights file"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, cause):
    FILE.write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        read_params(FILE)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [(None, "saved from a list"), (("arg:w", "aux:w"), "more than one array for w")],
)
def test_arrays_that_cannot_be_told_apart_are_refused(keys, cause):
    arrays = [nd(normal(1)), nd(normal(2))]
    mx.nd.save(str(FILE), dict(zip(keys, arrays, strict=True)) if keys else arrays)
    with pytest.raises(Refusal, match=cause):
        read_params(FILE)


def test_a_sparse_array_that_was_saved_before_its_row_count_was_known():
    dense = np.array([[1, 2], [0, 0], [3, 4]], "float32")
    array = mx.nd.array(dense).tostype("row_sparse")
    array.wait_to_read()
    path = Path("model.params")
    mx.nd.save(str(path), {"w": array})
    content = path.read_bytes()
    path.write_bytes(content[:36] + bytes(8) + content[44:])
    np.testing.assert_array_equal(mx.nd.load(str(path))["w"].asnumpy(), dense)
    assert b"".join(read_params(path)[0].chunks()) == dense.tobytes()


def test_the_columns_of_a_sparse_row_come_in_any_order():
    array = mx.nd.sparse.csr_matrix(([1.0, 2, 3], [2, 0, 1], [0, 2, 3]), shape=(2, 3))
    array.wait_to_read()
    mx.nd.save(str(FILE), {"w": array})
    assert_read_and_written_back(stored(FILE))
