"""Which Keras wrote a model, and what that means for its numbers."""

import re
from dataclasses import dataclass

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    """Return the numbers that a version starts with: (2, 2, 4) for "2.2.4-tf"."""
    match = re.match(r"[0-9]{1,4}(\.[0-9]{1,4})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


@dataclass(frozen=True)
class Release:
    """The Keras that a model ran on. The files, the flags or an assumption gave each field.

    `tensorflow` is TensorFlow's version, for the releases of tf.keras that do not tell it.
    `data_format` is that of the layers of Keras 1 which record none.
    """

    version: Version
    is_tf_keras: bool
    backend: str = "tensorflow"
    tensorflow: Version = ()
    data_format: str = "channels_last"

    @property
    def major(self) -> int:
        return self.version[0]

    @property
    def has_half_pixel_resize(self) -> bool:
        """Whether bilinear UpSampling2D samples at the pixels' centres."""
        return self.major >= 3 or (self.is_tf_keras and (self.tensorflow or (2,)) >= (1, 15))

    @property
    def zeroes_masked_bidirectional(self) -> bool:
        """Whether a masked step under Bidirectional gives zeros, and not the last output again."""
        return self.major >= 3 or (self.is_tf_keras and self.tensorflow[:2] not in ((2, 0), (2, 1)))

    @property
    def has_masked_softmax(self) -> bool:
        """Whether the Softmax layer reads a mask. TensorFlow 2.3 and 2.4 both write "2.4.0"."""
        if self.version == (2, 4, 0):
            return self.tensorflow[:2] != (2, 3)
        return self.version >= (2, 4)
