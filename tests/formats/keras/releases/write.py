"""Have an old Keras write its cases. The arguments are the release, a folder, and any names.

The name `random` stands for the random models.
"""

import os
import sys
from importlib import import_module


def main(release, folder, *names):
    os.environ["KERAS_BACKEND"] = "theano" if release.endswith("theano") else "tensorflow"
    # Theano's Python implementations need no compiler.
    os.environ["THEANO_FLAGS"] = "cxx=,optimizer=None,floatX=float32"
    keras = import_module("tensorflow.keras" if release.startswith("tf") else "keras")
    if release.startswith("keras1"):
        keras.backend.set_image_dim_ordering("tf")  # The user's keras.json may say otherwise.
    from tests.formats.keras.releases.cases import all_cases, write

    if names == ("random",):
        from tests.formats.keras.releases.random_models import write_all

        write_all(keras, release, folder)
        return
    for each in all_cases().values():
        if each.release == release and (each.name in names or not names):
            if not release.endswith("theano"):
                keras.backend.clear_session()
            write(keras, each, f"{folder}/{each.name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
