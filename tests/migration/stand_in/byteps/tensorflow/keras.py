"""BytePS's learning-rate callbacks reduce nothing, so they have no stand-in."""

from byteps.tensorflow import Compression, init, local_rank, local_size, rank, shutdown, size
