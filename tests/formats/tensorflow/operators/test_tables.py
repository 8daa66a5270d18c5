"""Lookup tables in whole models, since their entries come from the model's set-up."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tf_keras

from tests.support import refusal, run_onnx
from tests.tensorflow_support import data, frozen, tf, v1, verified

pytestmark = pytest.mark.usefixtures("in_one_process")
lookup, Index = tf.lookup, tf.lookup.TextFileIndex
WORDS = np.array(["green", "red", "Blue", "", "é"], object)


def save(function, dtype, *kept):
    module = tf.Module()
    module.kept = kept
    specs = [tf.TensorSpec((None,), dtype, name="x")]
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, "saved", signatures=module.serve)
    return module.serve


def assert_same(serve, x, path="saved"):
    got, want = run_onnx(verified(path), x=x), tf.nest.flatten(serve(x))
    for ours, theirs in zip(got, want, strict=True):
        theirs = (
            np.char.decode(theirs.numpy().astype(bytes)) if theirs.dtype == tf.string else theirs
        )
        np.testing.assert_array_equal(ours, theirs)


def table_of(keys, values, default):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default)


def test_tables_of_each_type():
    values = np.int32([4, 5]), np.int64([2**40, 1]), np.float32([0.5, 2]), [True, False], ["a", "é"]
    tables = [table_of(["red", "é"], each, each[1]) for each in values]
    numbers = table_of(np.int32([4, -1]), np.int32([7, 8]), 0)

    def serve(x):
        found = [table.lookup(x) for table in tables]
        return [*found, numbers.lookup(found[0]) + tf.cast(numbers.size(), tf.int32)]

    assert_same(save(serve, tf.string, tables, numbers), WORDS)


@pytest.mark.parametrize("keys", [[3, 7], pytest.param(["red", "é"], marks=pytest.mark.slow)])
@pytest.mark.parametrize("buckets", [1, 5])
def test_buckets_for_unknown_keys(keys, buckets):
    x = WORDS if isinstance(keys[0], str) else np.int64([7, 0, -5, 3, 10**18])
    keys = tf.constant(keys, tf.as_dtype(x.dtype))
    entries = lookup.KeyValueTensorInitializer(keys, np.int64([0, 1]))
    table = lookup.StaticVocabularyTable(entries, buckets)
    assert_same(save(table.lookup, keys.dtype, table), x)


def test_a_lookup_inside_a_loop():
    table = table_of(["red", "é"], [1.5, 2.5], -1.0)
    serve = save(
        lambda x: tf.map_fn(table.lookup, x, fn_output_signature=tf.float32), tf.string, table
    )
    assert_same(serve, WORDS)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"output_mode": "count", "ngrams": 2}])
def test_keras_text_vectorization(options):
    layer = tf_keras.layers.TextVectorization(**options)
    layer.adapt(["The cat sat on the mat.", "A dog's day"])
    texts = np.array(["THE cat,\tthe (dog's)  mat", "", "a bird"], object)
    assert_same(save(lambda x: layer(x), tf.string, layer), texts)


def from_file(path, *columns, **options):
    columns = columns or (tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER)
    default = "?" if columns[2] == tf.string else -1
    return lookup.StaticHashTable(
        lookup.TextFileInitializer(str(path), *columns, **options), default
    )


def saved_with_a_file():
    Path("words.txt").write_bytes("red\r\ngreen\r\né".encode())
    table = from_file("words.txt")
    return save(table.lookup, tf.string, table)


def test_vocabularies_among_the_assets():
    Path("words.csv").write_text("red,7\né,9\ngreen,1\n", encoding="utf-8")
    ids = from_file("words.csv", tf.string, 0, tf.int64, 1, delimiter=",", vocab_size=2)
    lines = from_file("words.csv", tf.int64, Index.LINE_NUMBER, tf.string, Index.WHOLE_LINE)
    serve = save(lambda x: [ids.lookup(x), lines.lookup(ids.lookup(x) - 7)], tf.string, ids, lines)
    Path("words.csv").write_text("red,1\n")  # Only the copy among the assets counts.
    assert_same(serve, WORDS)


def test_a_saved_model_of_tensorflow_1_with_an_asset():
    Path("words.txt").write_text("red\ngreen\n")
    with tf.Graph().as_default(), v1.Session() as session:
        x = data(None, dtype=tf.string)
        y = from_file(Path("words.txt").absolute()).lookup(x)
        v1.saved_model.simple_save(session, "saved", {"x": x}, {"y": y}, v1.tables_initializer())
    Path("words.txt").unlink()
    assert run_onnx(verified("saved"), x=WORDS)[0].tolist() == [1, 0, -1, -1, -1]


def frozen_with_a_file(path):
    Path("model").mkdir()
    Path("secret.txt").write_text("red\n")
    with frozen("model/model.pb"):
        tf.identity(from_file(path).lookup(data(None, dtype=tf.string)), name="y")
        tf.negative(data(None, name="other"), name="spare")


def test_the_first_table_operators():
    with frozen():
        table = tf.raw_ops.HashTable(key_dtype=tf.string, value_dtype=tf.int64)
        tf.raw_ops.InitializeTable(table_handle=table, keys=["red", "é"], values=np.int64([4, 7]))
        size = tf.raw_ops.LookupTableSize(table_handle=table)
        words = data(None, dtype=tf.string)
        found = tf.raw_ops.LookupTableFind(
            table_handle=table, keys=words, default_value=np.int64(0)
        )
        tf.add(found, size, name="y")
    assert run_onnx(verified("model.pb", outputs=["y"]), x=WORDS)[0].tolist() == [2, 6, 2, 2, 9]


def test_a_vocabulary_beside_a_frozen_graph():
    frozen_with_a_file("words.txt")
    Path("model/words.txt").write_text("é\n", encoding="utf-8")
    report = verified("model/model.pb", outputs=["y"])
    assert run_onnx(report, x=WORDS)[0].tolist() == [-1, -1, -1, -1, 0]


@pytest.mark.parametrize(
    "name", ["../secret.txt", "{folder}/secret.txt", "{folder}/model/../secret.txt"]
)
def test_a_vocabulary_outside_the_folder_is_not_read(name):
    frozen_with_a_file(name.format(folder=Path.cwd()))
    assert "outside the model's folder" in refusal(
        "model/model.pb", "vocabulary-file", outputs=["y"]
    )
    verified("model/model.pb", outputs=["spare"])


def test_a_link_out_of_the_folder_is_not_followed():
    frozen_with_a_file("words.txt")
    Path("model/words.txt").symlink_to("../secret.txt")
    assert "outside the model's folder" in refusal(
        "model/model.pb", "vocabulary-file", outputs=["y"]
    )


def test_a_missing_or_malformed_asset():
    assert_same(saved_with_a_file(), WORDS)
    Path("saved/assets/words.txt").write_text("red\nred\n")
    assert "different value for same key" in refusal("saved", "vocabulary-file")
    shutil.rmtree("saved/assets")
    assert "words.txt, which is missing" in refusal("saved", "vocabulary-file")


def test_an_unnamed_variable_keeps_its_key_beside_the_variable_of_an_asset():
    # The SavedModel calls the asset's variable "Variable", which was the name of the weights.
    Path("words.txt").write_text("red\ngreen\n")
    entries = lookup.TextFileInitializer(
        "words.txt", tf.string, Index.WHOLE_LINE, tf.int64, Index.LINE_NUMBER
    )
    table, weights = lookup.StaticHashTable(entries, 2), tf.Variable([0.5, 2.0, -1.0])
    serve = save(lambda x: tf.gather(weights, table.lookup(x)), tf.string, table, weights)
    assert_same(serve, WORDS)
