import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints, operators
from tests.tensorflow_support import tf

raw = tf.raw_ops
CORNERS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
SIZES = [(17, 23), (3, 4), (1, 9), (14, 18)]
METHODS = "bilinear bicubic lanczos3 lanczos5 gaussian mitchellcubic"


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"])
def test_resize(op):
    def build(x):
        return [getattr(raw, op)(images=x, size=n, **each) for n in SIZES for each in CORNERS]

    check(build, floats(2, 7, 9, 2), also=[(floats(1, 41, 1, 3),), (floats(1, 5, 12, 1),)])
    size = np.int32([5, 12])
    for dtype in ("uint8", "float64", "float16"):
        images = ints(1, 3, 7, 1, low=0, high=200).astype(dtype)
        check(lambda x, size: getattr(raw, op)(images=x, size=size), images, size, free=False)


def test_nearest_rounds_as_tensorflow_does():
    def build(x, size):
        return [raw.ResizeNearestNeighbor(images=x, size=size, **each) for each in CORNERS]

    cases = [(floats(1, n, 2, 1), np.int32([m, 82])) for n in range(1, 14) for m in range(1, 50, 3)]
    check(build, *cases[0], also=cases[:: len(cases) // 30])


def test_doubling_is_one_resize():
    def build(x):
        return tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest")

    assert "Resize" in operators(check(build, floats(1, 3, 5, 2)))


def test_area_resize():
    def build(x):
        return [raw.ResizeArea(images=x, size=n, **each) for n in SIZES for each in CORNERS[:2]]

    check(build, floats(2, 7, 9, 2), also=[(floats(1, 40, 2, 1),)])
    whole = check(lambda x: raw.ResizeArea(images=x, size=[2, 3]), ints(1, 8, 9, 2), free=False)
    assert "AveragePool" in operators(whole)


@pytest.mark.parametrize("method", METHODS.split())
def test_resize_with_antialias(method):
    def build(x):
        return [tf.image.resize(x, size, method, antialias=True) for size in SIZES[:3]]

    check(build, floats(1, 11, 13, 2), also=[(floats(2, 1, 40, 1),)])


@pytest.mark.parametrize("kernel", ["lanczos1", "box", "triangle", "keyscubic"])
def test_scale_and_translate(kernel):
    def build(x, scale, shift):
        given = {"images": x, "size": [9, 8], "scale": scale, "translation": shift}
        return [
            raw.ScaleAndTranslate(**given, kernel_type=kernel, antialias=a) for a in (True, False)
        ]

    moved = np.float32([0.4, 2]), np.float32([1.5, -3])
    check(build, ints(1, 12, 7, 2), *moved, free=[[1, 2], [], []])


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crop_and_resize(method):
    def build(x, boxes, owners):
        sizes = [4, 5], [1, 3]
        return [tf.image.crop_and_resize(x, boxes, owners, n, method, -7) for n in sizes]

    boxes = np.float32([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.2, 1.4, 1.1]])
    none = floats(1, 4, 4, 3), floats(0, 4), ints(0)
    free = [[0, 1, 2], [0], [0]]
    check(build, floats(2, 6, 7, 3), boxes, np.int32([1, 0, 1]), free=free, also=[none])
    check(build, ints(2, 6, 7, 1, dtype="uint8", low=0), boxes, np.int32([1, 0, 1]), free=False)


@pytest.mark.parametrize("fill_mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
def test_projective_transform(fill_mode):
    def build(x, transforms):
        given = {
            "images": x,
            "transforms": transforms,
            "output_shape": [7, 9],
            "fill_mode": fill_mode,
        }
        return [
            raw.ImageProjectiveTransformV3(**given, fill_value=2.5, interpolation="BILINEAR"),
            raw.ImageProjectiveTransformV3(**given, fill_value=2.5, interpolation="NEAREST"),
            raw.ImageProjectiveTransformV2(**given, interpolation="BILINEAR"),
        ]

    far = np.float32([[2.1, 0.7, -13.2, -1.3, 1.9, 4.1, 0.01, 0.02], [1, 0, 0.5, 0, 1, -2.5, 0, 0]])
    horizon = np.float32([[1, 0, 0, 0, 1, 0, -0.25, 0]])
    others = [(floats(3, 4, 5, 1), horizon), (floats(2, 1, 2, 1), far)]
    check(build, floats(2, 5, 6, 2), far, also=others, share=5e-5)
    check(build, ints(2, 5, 6, 1, dtype="uint8", low=0, high=99), far[1:], free=False)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_patches(padding):
    def build(x):
        shapes = [(2, 3), (2, 3), (1, 1)], [(3, 2), (1, 2), (2, 3)], [(1, 2), (3, 3), (1, 1)]
        return [
            tf.image.extract_patches(x, *([1, *n, 1] for n in each), padding) for each in shapes
        ]

    check(build, floats(2, 8, 7, 3), also=[(floats(1, 6, 9, 1),)])
    check(build, ints(1, 6, 6, 2), free=False)
    steps = [1, 2, 2, 3, 1], [1, 1, 2, 2, 1]
    check(lambda x: tf.extract_volume_patches(x, *steps, padding), floats(1, 3, 5, 6, 2))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_max_pool_with_argmax(padding):
    def build(x):
        return [
            tf.nn.max_pool_with_argmax(x, size, step, padding, include_batch_in_index=whole)
            for size, step, whole in ((2, 2, True), ([3, 2], [1, 3], False), (1, 2, False))
        ]

    ties = ints(2, 5, 7, 2, low=-3, high=0)
    check(build, floats(2, 6, 7, 3), also=[(ties.astype("float32"),)])
    check(build, ties, free=False)


def test_colours():
    def build(x, amount):
        return [
            tf.image.rgb_to_hsv(x),
            tf.image.hsv_to_rgb(x),
            raw.AdjustHue(images=x, delta=amount - 1),
            raw.AdjustSaturation(images=x, scale=amount),
            raw.AdjustContrastv2(images=x, contrast_factor=amount),
        ]

    greys_and_ties = ints(1, 9, 9, 3, low=0, high=3).astype("float32") / 2
    others = [(greys_and_ties, np.float32(0.3))]
    check(build, floats(2, 4, 5, 3, low=0, high=1), np.float32(1.7), also=others)
    check(lambda x: tf.image.hsv_to_rgb(tf.image.rgb_to_hsv(x)), floats(9, 3, dtype="float64"))
