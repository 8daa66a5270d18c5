import struct
import tracemalloc
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest

from modelfix.core import limits
from modelfix.formats.mxnet.importer.params import V2, read_params
from tests.core.past_limits import mxnet_levels
from tests.formats.mxnet.importer.test_params import FILE, write_records
from tests.formats.mxnet.operators.harness import case, lowered
from tests.support import mlp, refusal, repair, save

IMAGE = (2, 4, 6, 7)


@contextmanager
def within_a_few_megabytes():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def empty_sparse(storage, *shape):
    stored = struct.pack("<i2q", 2, 0, shape[1]) if storage == 1 else struct.pack("<iq", 1, 0)
    indices = struct.pack("<2iq", 6, 1, 0) * storage
    return (
        struct.pack("<Ii", V2, storage)
        + stored
        + struct.pack("<i2q3i", 2, *shape, 1, 0, 0)
        + indices
    )


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/performance.md").read_text("utf-8")
    found = [each.most for each in vars(limits).values() if isinstance(each, limits.Limit)]
    for number in (*found, limits.UNROLLED_PARTS):
        assert f"| {number:,} |" in page


def test_a_huge_file_is_refused_unread():
    with Path("model.json").open("wb") as file:
        file.write(b'{"nodes": [')
        file.truncate(limits.GRAPH_TEXT_BYTES.most + 1)
    refusal("model.json", "not-a-model", exit_code=2)
    with within_a_few_megabytes():
        message = refusal("model.json", "not-a-model", exit_code=2)
    assert "has 268,435,457 bytes, and the limit is 268,435,456" in message


def test_nesting_works_up_to_its_limit():
    assert repair(mxnet_levels(32), onnx=False).exit_code == 0


@pytest.mark.parametrize("storage", [1, 2], ids=["row_sparse", "csr"])
def test_a_sparse_array_that_claims_a_terabyte(storage):
    write_records(empty_sparse(storage, 2**19, 2**19))
    assert "274,877,906,944 values" in refusal(save(mlp()), "broken-weights", params=FILE)


@pytest.mark.parametrize("storage", [1, 2], ids=["row_sparse", "csr"])
@pytest.mark.parametrize("shape", [(1, 2**32), (2**32, 1)])
def test_the_largest_sparse_array_is_streamed(storage, shape):
    write_records(empty_sparse(storage, *shape))
    with within_a_few_megabytes():
        (weight,) = read_params(FILE)
        assert [any(chunk) for chunk in islice(weight.chunks(), 3)] == [False] * 3
    assert weight.byte_count == 2**34


@pytest.mark.parametrize(
    "absurd",
    [
        case("SliceChannel", (2, 4), num_outputs=10**12),
        case("RNN", (3, 2, 4), (9,), (1, 2, 5), mode="gru", state_size=5, num_layers=10**12),
        case("Correlation", IMAGE, IMAGE, max_displacement=10**6, pad_size=10**6),
        case(
            "_contrib_DeformableConvolution",
            IMAGE,
            IMAGE,
            IMAGE,
            kernel=(10**6,) * 2,
            pad=(10**6,) * 2,
            num_filter=1,
        ),
        case(
            "_contrib_PSROIPooling",
            IMAGE,
            (3, 5),
            spatial_scale=1,
            output_dim=1,
            group_size=2,
            pooled_size=10**6,
        ),
        case("_npi_tensordot_int_axes", IMAGE, IMAGE, axes=10**12),
        case("tile", IMAGE, reps=(10**12, 10**12)),
        case("tile", IMAGE, reps=(-7,)),
        case("Pooling", IMAGE, kernel=(2, 2), stride=(10**30, 1)),
        case("ROIPooling", IMAGE, (3, 5), pooled_size=(), spatial_scale=1),
        case("_arange", start="inf"),
    ],
    ids=str,
)
def test_absurd_attributes_are_refused_before_they_cost_anything(absurd):
    lowered(case("relu", IMAGE))
    with within_a_few_megabytes():
        findings = lowered(absurd).findings
    assert {"unsupported-attribute", "input-shape"} & {finding.rule for finding in findings}


@pytest.mark.parametrize(
    "huge",
    [
        case("Reshape", (1, 10**9), shape=(-1, 10**9)),
        case("Crop", (1, 1, 10**7, 10**7), num_args=1, h_w=(10**7, 10**7)),
        case("GridGenerator", (1, 6), transform_type="affine", target_shape=(10**6, 10**6)),
    ],
    ids=str,
)
def test_huge_sizes_are_worked_out_in_little_memory(huge):
    lowered(case("relu", IMAGE))
    with within_a_few_megabytes():
        run = lowered(huge, free=True)
    assert run.lowered and not run.findings
