import numpy as np

from tests.formats.mxnet.operators.harness import (
    Input,
    assert_matches_mxnet,
    between,
    case,
    exactly,
    grid,
    over,
    weight,
    whole,
)

IMAGE = (2, 4, 6, 7)
PIXELS = whole(0, 255, 4, 6, 3, dtype="uint8", fixed=True)

IMAGES = [
    *grid(
        "UpSampling", IMAGE, sample_type="nearest", scale=[1, 2, 3], num_args=1, _opsets=(13, 21)
    ),
    *grid(
        "UpSampling",
        (1, 2, 4, 6),
        (1, 2, 2, 3),
        sample_type="nearest",
        scale=2,
        num_args=2,
        multi_input_mode=[..., "sum"],
    ),
    *(
        case(
            "UpSampling",
            IMAGE,
            weight(4, 1, size, size),
            sample_type="bilinear",
            scale=scale,
            num_filter=4,
            num_args=2,
        )
        for scale, size in ((2, 4), (3, 5))
    ),
    *grid(
        "_contrib_BilinearResize2D", IMAGE, height=[1, 4, 11], width=9, align_corners=[..., False]
    ),
    *grid(
        "_contrib_BilinearResize2D",
        IMAGE,
        scale_height=[0.5, 2],
        scale_width=1.5,
        mode=[..., "odd_scale"],
    ),
    *grid(
        "_contrib_BilinearResize2D",
        IMAGE,
        mode=["to_even_down", "to_even_up", "to_odd_down", "to_odd_up"],
    ),
    case("_contrib_BilinearResize2D", IMAGE, (2, 1, 9, 4), mode="like"),
    *(case(f"_image_{op}", PIXELS) for op in ("to_tensor", "flip_left_right", "flip_top_bottom")),
    case("_image_to_tensor", whole(0, 255, 2, 5, 6, 3, dtype="uint8")),
    *(
        case("_image_resize", Input(shape, fixed=True), size=size)
        for shape in ((5, 6, 3), (2, 5, 6, 1))
        for size in (3, (9, 4))
    ),
    case("_image_crop", PIXELS, x=1, y=2, width=4, height=2),
    case("_image_normalize", Input((2, 3, 4, 5), fixed=True), mean=(0.1, 0.2, 0.3), std=(2, 3, 4)),
    case("_image_normalize", Input((3, 4, 5), fixed=True), mean=0.5, std=2),
]
WARPING = [
    case("BilinearSampler", IMAGE, between(-1.4, 1.4, 2, 2, 5, 3)),
    case("GridGenerator", (2, 6), transform_type="affine", target_shape=(4, 5)),
    case("GridGenerator", (2, 2, 4, 5), transform_type="warp"),
    case(
        "SpatialTransformer",
        IMAGE,
        (2, 6),
        target_shape=(4, 5),
        transform_type="affine",
        sampler_type="bilinear",
    ),
    case(
        "_contrib_DeformableConvolution",
        IMAGE,
        (2, 12, 4, 6),
        weight(5, 4, 3, 2),
        weight(5),
        kernel=(3, 2),
        num_filter=5,
    ),
    case(
        "_contrib_DeformableConvolution",
        IMAGE,
        (2, 36, 2, 7),
        weight(6, 2, 3, 3),
        kernel=(3, 3),
        num_filter=6,
        no_bias=True,
        stride=(2, 1),
        dilate=(2, 1),
        pad=(1, 1),
        num_group=2,
        num_deformable_group=2,
    ),
    case(
        "_contrib_ModulatedDeformableConvolution",
        IMAGE,
        (2, 36, 6, 7),
        (2, 18, 6, 7),
        weight(6, 4, 3, 3),
        weight(6),
        kernel=(3, 3),
        num_filter=6,
        pad=(1, 1),
        num_deformable_group=2,
    ),
]


def corners(random, shape):
    starts = random.uniform(0, 0.6, (*shape[:-1], 2))
    return np.concatenate([starts, starts + random.uniform(0.1, 0.4, starts.shape)], -1)


def detections(random, shape):
    """Rows of class, score and box, with ties among the scores and some boxes inside out."""
    rows = random.standard_normal(shape)
    rows[..., 0] = random.integers(-1, 3, shape[:-1])
    rows[..., 1] = random.integers(-2, 20, shape[:-1]) / 20
    rows[..., 2:6] = corners(random, shape)
    rows[..., ::7, 2:6] = rows[..., ::7, 5:1:-1]
    return rows


ROWS = Input((2, 60, 6), detections)
BOXES = [
    *grid(
        "_contrib_box_nms",
        ROWS,
        id_index=[..., 0],
        force_suppress=[..., True],
        topk=[..., 0, 25, 99],
        overlap_thresh=[..., 0.1],
    ),
    *grid("_contrib_box_nms", ROWS, id_index=0, background_id=1, valid_thresh=[-1, 0.5, 2]),
    *grid(
        "_contrib_box_nms",
        ROWS,
        in_format=["corner", "center"],
        out_format=["corner", "center"],
        overlap_thresh=0.2,
    ),
    *(
        case("_contrib_box_nms", Input(shape, detections), overlap_thresh=0.2)
        for shape in ((30, 7), (2, 3, 20, 6))
    ),
    case(
        "_contrib_box_nms",
        between(0, 1, 2, 40, 5),
        coord_start=0,
        score_index=4,
        overlap_thresh=0.05,
    ),
    *grid(
        "_contrib_box_iou",
        Input((2, 5, 4), corners),
        Input((3, 4), corners),
        format=[..., "center"],
    ),
    *grid(
        "_contrib_box_decode",
        (2, 9, 4),
        Input((1, 9, 4), corners),
        format=[..., "corner"],
        clip=[..., 0.1],
        std0=0.1,
        std3=0.3,
    ),
]
MULTIBOX = [
    *grid(
        "_contrib_MultiBoxPrior",
        IMAGE,
        sizes=[..., (0.2, 0.5)],
        ratios=[..., (2, 1, 0.5)],
        clip=[..., True],
    ),
    case("_contrib_MultiBoxPrior", IMAGE, steps=(0.1, 0.2), offsets=(0.2, 0.7)),
    *grid(
        "_contrib_MultiBoxDetection",
        between(0, 1, 2, 4, 40),
        (2, 160),
        Input((1, 40, 4), corners),
        threshold=[..., 0.8, 2],
        nms_threshold=[..., 0.1, -1],
        nms_topk=[..., 10],
        force_suppress=[..., True],
    ),
    case(
        "_contrib_MultiBoxDetection",
        between(0, 1, 1, 2, 40),
        (1, 160),
        Input((1, 40, 4), corners),
        clip=False,
        variances=(0.3, 0.2, 0.1, 0.4),
    ),
]


def proposal(op, sizes, **attributes):
    batch, kinds = len(sizes), len(attributes.get("scales", "1234")) * 3
    chances = between(0, 1, batch, 2 * kinds, 6, 7, fixed=True)
    shifts = between(-0.5, 0.5, batch, 4 * kinds, 6, 7)
    return grid(op, chances, shifts, exactly(sizes), **attributes)


PROPOSALS = [
    *proposal("_contrib_Proposal", [[96, 112, 1]]),
    *proposal(
        "_contrib_Proposal",
        [[70, 90, 1.5]],
        scales=(1, 2),
        rpn_pre_nms_top_n=[-1, 50],
        rpn_post_nms_top_n=[10, 80],
        threshold=0.4,
        rpn_min_size=8,
        iou_loss=[False, True],
        output_score=True,
        _outputs=2,
    ),
    *proposal(
        "_contrib_MultiProposal",
        [[48, 56, 1], [40, 30, 0.5]],
        scales=(2,),
        feature_stride=8,
        rpn_post_nms_top_n=20,
        rpn_min_size=4,
        output_score=True,
        _outputs=2,
    ),
]
AREAS = exactly(
    [[0, 1.2, 0.7, 10.3, 8.1], [1, 4.4, 3.3, 5.1, 5.9], [1, -3, -2, 30, 9], [0, 5, 1, 13, 11]]
)
MAPS = Input((2, 18, 6, 7), fixed=True)
REGIONS = [
    case(
        "_contrib_RROIAlign",
        MAPS,
        exactly([[0, 6.2, 5.1, 7, 4, 30], [1, 2, 3, 9, 1, -100], [1, 12, 9, 8, 8, 45]]),
        pooled_size=(2, 3),
        spatial_scale=0.5,
        sampling_ratio=2,
    ),
    *grid("ROIPooling", MAPS, AREAS, pooled_size=[(2, 3), (7, 7)], spatial_scale=[0.5, 1.0]),
    case(
        "ROIPooling",
        MAPS,
        exactly([[-1, 0, 0, 4, 4], [2, 0, 0, 4, 4], [1, 4, 4, 2, 2]]),
        pooled_size=(2, 2),
        spatial_scale=1.0,
    ),
    *grid(
        "_contrib_ROIAlign",
        MAPS,
        AREAS,
        pooled_size=(2, 3),
        spatial_scale=0.5,
        sample_ratio=[..., 2],
        position_sensitive=[..., True],
        _opsets=(13, 17),
    ),
    *grid(
        "_contrib_ROIAlign",
        MAPS,
        AREAS,
        pooled_size=(2, 3),
        spatial_scale=0.5,
        sample_ratio=[..., 2],
        aligned=True,
    ),
    *grid(
        "_contrib_PSROIPooling",
        MAPS,
        AREAS,
        spatial_scale=0.5,
        output_dim=2,
        group_size=3,
        pooled_size=[3, 5],
    ),
    *grid(
        "_contrib_DeformablePSROIPooling",
        MAPS,
        AREAS,
        spatial_scale=0.5,
        output_dim=2,
        group_size=3,
        pooled_size=3,
        no_trans=True,
        sample_per_part=[..., 3],
    ),
    case(
        "_contrib_DeformablePSROIPooling",
        MAPS,
        AREAS,
        (4, 2, 2, 2),
        spatial_scale=0.5,
        output_dim=18,
        group_size=1,
        pooled_size=4,
        part_size=2,
        sample_per_part=2,
        trans_std=0.1,
    ),
]
CASES = [*IMAGES, *WARPING, *BOXES, *MULTIBOX, *PROPOSALS, *REGIONS]


@over(CASES)
def test_matches_mxnet(case):
    assert_matches_mxnet(case)
