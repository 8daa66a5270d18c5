"""Usage: copy_checkpoint.py PREFIX. Imports TensorFlow, and copies each weight into one file."""

import sys
from pathlib import Path

import tensorflow as tf


def main(prefix: str) -> None:
    reader = tf.train.load_checkpoint(prefix)
    with Path("weights").open("wb") as file:
        for key in reader.get_variable_to_shape_map():
            file.write(reader.get_tensor(key).tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
