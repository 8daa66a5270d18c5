import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, operators, refused
from tests.tensorflow_support import tf

raw, signal = tf.raw_ops, tf.signal


def in_parts(build):
    """Wrap a function of complex tensors, which takes and gives them with a last axis of 2."""

    def parted(*pairs):
        results = tf.nest.flatten(build(*(tf.complex(x[..., 0], x[..., 1]) for x in pairs)))
        parts = (tf.math.real, tf.math.imag)
        return [
            tf.stack([part(y) for part in parts], -1) if y.dtype.is_complex else y for y in results
        ]

    return parted


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_complex_arithmetic(dtype):
    def build(x, y):
        other = tf.complex128 if dtype == "float32" else tf.complex64
        casts = [
            tf.cast(tf.cast(x, other), x.dtype),
            tf.cast(tf.abs(x), x.dtype),
            tf.cast(x, tf.int32),
        ]
        unary = tf.math.conj, tf.square, tf.math.reciprocal, tf.sign, tf.exp, tf.sqrt, tf.math.rsqrt
        unary += (tf.cos, tf.sin) if dtype == "float32" else ()
        return [
            *(x + y, x - y, x * y, x / y, -x, x * (2 - 1j), tf.equal(x, x), tf.not_equal(x, y)),
            *(function(x) for function in (*unary, tf.zeros_like, tf.ones_like, tf.linalg.adjoint)),
            *casts,
            tf.math.divide_no_nan(x, y * 0),
            tf.reduce_mean(tf.concat([x, x[::-1] * y], 0), 1),
            tf.matmul(x, x, transpose_b=True),
            tf.matmul(x[None], x[None], adjoint_a=True),
            tf.einsum("ab,b->a", x, y),
        ]

    check(in_parts(build), floats(3, 4, 2, dtype=dtype), floats(4, 2, dtype=dtype), free=[[0], []])


def test_functions_of_the_angle():
    axes = np.float32([[1, 0], [-1, 0], [0, 2], [0, -2], [0, 0], [-4, -0.0], [3e30, 4e30]])
    check(in_parts(lambda x: [tf.math.angle(x), tf.abs(x), tf.sqrt(x), tf.sign(x)]), axes)
    check(in_parts(lambda x, y: [tf.math.log(x), x**y, (x * 0) ** 2]), floats(9, 2), floats(9, 2))


def test_a_complex_output_is_refused():
    assert "complex" in refused(lambda x: signal.rfft(x), floats(8))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fourier_transforms(dtype):
    def build(x):
        transforms = [getattr(signal, f"{i}fft{n}") for i in ("", "i") for n in ("", "2d", "3d")]
        return [transform(x) for transform in transforms]

    # TensorFlow's inverse divides by the length in float32.
    check(in_parts(build), floats(2, 3, 4, 7, 2, dtype=dtype), share=1e-6)


@pytest.mark.parametrize("lengths", [[3, 4, 8], [4, 2, 5], [2, 5, 11]])
def test_real_transforms_cut_and_pad(lengths):
    def build(x):
        names = {1: "", 2: "2d", 3: "3d"}
        return [
            getattr(signal, f"{i}rfft{name}")(x if i else tf.math.real(x), lengths[-count:])
            for count, name in names.items()
            for i in ("", "i")
        ]

    check(in_parts(build), floats(2, 3, 4, 8, 2))


def test_long_and_free_lengths_use_the_dft_operator():
    def build(x):
        return signal.irfft(signal.rfft(x) * 1j)

    assert "DFT" in operators(check(build, floats(2, 3000), free=False))
    assert "DFT" in operators(check(build, floats(2, 12), also=[(floats(1, 31),)], opset=20))
    assert "DFT" not in operators(check(build, floats(2, 400), free=[[0]], opset=13))


def test_stft_and_its_inverse():
    def build(x):
        spectrum = signal.stft(x, 24, 8, pad_end=True)
        window = signal.inverse_stft_window_fn(8)
        gain = tf.cast(tf.sigmoid(tf.abs(spectrum)), tf.complex64)
        return tf.abs(spectrum), signal.inverse_stft(spectrum * gain, 24, 8, window_fn=window)

    check(build, floats(2, 100), also=[(floats(1, 57),)])


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_dct(kind):
    def build(x):
        norms = [None] if kind == 1 else [None, "ortho"]
        return [f(x, kind, norm=norm) for f in (signal.dct, signal.idct) for norm in norms]

    check(build, floats(2, 10), free=[[0]])


def test_other_functions_of_tf_signal():
    def build(x):
        return [
            signal.mfccs_from_log_mel_spectrograms(x),
            signal.inverse_mdct(signal.mdct(x, 8)),
            tf.abs(signal.fftshift(signal.fft(tf.cast(x, tf.complex64)))),
        ]

    check(build, floats(2, 24))


@pytest.mark.parametrize(("window", "stride"), [(64, 16), (100, 130), (1500, 300)])
def test_audio_spectrogram_and_mfcc(window, stride):
    def build(x, rate):
        given = {"input": x, "window_size": window, "stride": stride}
        power = raw.AudioSpectrogram(**given, magnitude_squared=True)
        narrow = {"lower_frequency_limit": 300, "upper_frequency_limit": 3000}
        narrow |= {"filterbank_channel_count": 11, "dct_coefficient_count": 11}
        cepstra = [raw.Mfcc(spectrogram=power, sample_rate=rate, **each) for each in ({}, narrow)]
        return [raw.AudioSpectrogram(**given), power, *cepstra]

    tone = np.sin(np.arange(1700, dtype="float32") * 0.3)[:, None]
    more = [(tone, np.int32(44100)), (tone * 0, np.int32(16000))]
    check(build, floats(1800, 2), np.int32(16000), also=more)
