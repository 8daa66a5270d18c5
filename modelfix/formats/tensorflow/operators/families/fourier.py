"""Fourier transforms, and the spectrogram and cepstrum of TensorFlow's audio operators."""

import math

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, matmul, pad, stack, where
from modelfix.export.sizes import Dim, Shape, product
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import Complex

# Up to this length a transform is a matrix product, which any runtime has and which is as fast.
_LONGEST_PRODUCT = 1024
_LONGEST_WINDOW = 2**20
_SUFFIXES = ("", "2D", "3D")
# Mfcc takes the logarithm of at least this.
_QUIETEST = 1e-12


def _transform(x: Tensor | Complex, axis: int, sign: int, count: Dim | None = None) -> Complex:
    """Return the first `count` sums of `x` times exp(sign * 2 pi i j k / length) along an axis."""
    parts = [each.move_axis(axis, -1) for each in (x.parts() if isinstance(x, Complex) else [x])]
    *outer, length = parts[0].shape
    count = length if count is None else count
    parts = [each.reshape((product(outer), length)) for each in parts]
    if isinstance(length, int) and length <= _LONGEST_PRODUCT:
        results = _by_product(parts, length, sign, count)
    else:
        results = [each.narrow(1, 0, count) for each in _by_operator(parts, sign)]
    return Complex(*(each.reshape((*outer, count)).move_axis(-1, axis) for each in results))


def _by_product(parts: list[Tensor], length: int, sign: int, count: Dim) -> list[Tensor]:
    onnx, dtype = parts[0].onnx, parts[0].dtype
    # The rounding makes the zeros exact. The runtime builds the matrices from the one period.
    period = np.exp(sign * 2j * np.pi * np.arange(length) / length).round(15)
    steps = (arange(onnx, length).unsqueeze(1) * arange(onnx, count)).combine("Mod", length)
    cosines, sines = (gather(onnx.constant(x, dtype), steps) for x in (period.real, period.imag))
    real, imag = matmul(parts[0], cosines), matmul(parts[0], sines)
    for part in parts[1:]:
        real, imag = real - matmul(part, sines), imag + matmul(part, cosines)
    return [real, imag]


def _by_operator(parts: list[Tensor], sign: int) -> list[Tensor]:
    onnx, (batch, length) = parts[0].onnx, parts[0].shape
    onnx.needs_opset(17, "a Fourier transform of a free or great length")
    # In float32, onnxruntime loses three digits unless the length is a power of two.
    signal = stack(parts, 2).cast("float64")
    result = signal.apply("DFT", shape=(batch, length, 2), inverse=int(sign > 0))
    return (result * length if sign > 0 else result).cast(parts[0].dtype).columns(2)


def _inner_axes(op: str, shape: Shape) -> range:
    count = int(op[-2]) if op.endswith("D") else 1
    if len(shape) < count:
        raise Misfit(f"it needs {count} axes")
    return range(len(shape) - count, len(shape))


def _fitted(x: Tensor, axes: range, sizes: Shape) -> Tensor:
    """Return `x` cut to these sizes. TensorFlow's kernel does not pad: its Python functions do."""
    for axis, size in zip(axes, sizes, strict=True):
        x.onnx.at_least(x.shape[axis], size, "it is shorter than fft_length")
        x = x.narrow(axis, 0, size)
    return x


@lowers(*(f"{name}{suffix}" for name in ("FFT", "IFFT") for suffix in _SUFFIXES))
def fft(onnx: Builder, x: Complex, *, op: str) -> Complex:
    axes = _inner_axes(op, x.shape)
    for axis in axes:
        x = _transform(x, axis, 1 if op.startswith("I") else -1)
    if op.startswith("I"):
        return Complex(*(part / product(x.shape[axes[0] :]) for part in x.parts()))
    return x


@lowers(*(f"RFFT{suffix}" for suffix in _SUFFIXES), ignores=("Tcomplex",))
def real_fft(onnx: Builder, x: Tensor, lengths: Shape, *, op: str) -> Complex:
    axes = _inner_axes(op, x.shape)
    result = _transform(_fitted(x, axes, lengths), -1, -1, lengths[-1] // 2 + 1)
    for axis in axes[:-1]:
        result = _transform(result, axis, -1)
    return result


@lowers(*(f"IRFFT{suffix}" for suffix in _SUFFIXES), ignores=("Treal",))
def inverse_real_fft(onnx: Builder, x: Complex, lengths: Shape, *, op: str) -> Tensor:
    axes, length = _inner_axes(op, x.shape), lengths[-1]
    x = Complex(*(_fitted(part, axes, (*lengths[:-1], length // 2 + 1)) for part in x.parts()))
    for axis in axes[:-1]:
        x = _transform(x, axis, 1)
    # The other half of the spectrum is this one, mirrored and conjugated.
    bins = arange(onnx, length)
    mirrored = bins.minimum(bins.like(length) - bins)
    real, imag = (gather(part, mirrored, -1) for part in x.parts())
    whole = Complex(real, where(bins > mirrored, -imag, imag))
    return _transform(whole, -1, 1).real / product(lengths)


@lowers("AudioSpectrogram")
def audio_spectrogram(
    onnx: Builder, samples: Tensor, *, window_size: int, stride: int, magnitude_squared: bool
) -> Tensor:
    if not 1 < window_size <= _LONGEST_WINDOW:
        raise Unsupported(f"window_size={window_size} is not supported")
    count, _ = samples.sizes(2)
    onnx.at_least(count, window_size, "there are fewer samples than one window takes")
    starts = arange(onnx, (count - window_size) // stride + 1).unsqueeze(1) * stride
    frames = gather(samples.transpose(1, 0), starts + arange(onnx, window_size), 1)
    # The kernel computes in float64, and Mfcc's logarithm shows that in quiet bins.
    hann = onnx.constant(np.hanning(window_size + 1)[:-1], "float64")
    length = 1 << (window_size - 1).bit_length()
    frames = pad(frames.cast("float64") * hann, [0], [length - window_size])
    real, imag = _transform(frames, -1, -1, length // 2 + 1).parts()
    power = (real * real + imag * imag).cast("float32")
    return power if magnitude_squared else power.apply("Sqrt")


@lowers("Mfcc")
def mfcc(
    onnx: Builder,
    power: Tensor,
    sample_rate: Tensor,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Tensor:
    def mel(hertz: Tensor) -> Tensor:
        return (hertz / 700 + 1).apply("Log") * 1127

    *_, bin_count = power.sizes(3)
    bins, bands = arange(onnx, bin_count, "float64"), filterbank_channel_count
    low, high = bins.like(lower_frequency_limit), bins.like(upper_frequency_limit)
    bin_width = sample_rate.cast("float64") * 0.5 / (bin_count - 1)
    is_used = (bins >= (low / bin_width + 1.5).apply("Floor")) & (bins <= high / bin_width)
    # Each band is a triangle on the mel scale, from the centre before its own to the one after.
    places = (mel(bins * bin_width) - mel(low)) / ((mel(high) - mel(low)) / (bands + 1))
    band = arange(onnx, bands, "float64")
    triangles = (1 - (places.unsqueeze(1) - (band + 1)).apply("Abs")).maximum(0)
    energies = matmul(
        power.cast("float64").apply("Sqrt"), where(is_used.unsqueeze(1), triangles, 0)
    )
    angles = (band.unsqueeze(1) + 0.5) * arange(onnx, dct_coefficient_count, "float64")
    cosines = (angles * (math.pi / bands)).apply("Cos") * math.sqrt(2 / bands)
    return matmul(energies.maximum(_QUIETEST).apply("Log"), cosines).cast("float32")
