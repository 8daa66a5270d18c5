from byteps.core import *

Compression = compression(lambda array, dtype: array.astype(dtype or "float16", copy=False))
byteps_declare_tensor = declare


def byteps_push_pull(array, name, priority, is_average):
    assert not is_average
    array[:] = push(name, array.asnumpy())()
