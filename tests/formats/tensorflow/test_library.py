"""An export imports only parts of TensorFlow. The other tests have imported all of it."""

import subprocess
import sys

from tests.support import normal
from tests.tensorflow_support import (
    checkpoint,
    classifier,
    keys,
    restored,
    tf,
    v1,
)

SCRIPT = """
import sys
from pathlib import Path
from modelfix.core.options import Options
from modelfix.pipeline import Run
from modelfix.running.output_folder import OutputFolder

def repair(name, **options):
    with OutputFolder(Path(name.removesuffix(".meta") + "-fixed"), "model") as folder:
        report = Run(Path(name), Options(validate=False, **options), len).repair(folder)
    assert report.export, report.findings

repair("saved")
repair("model.ckpt.meta")
assert "tensorflow" not in sys.modules
repair("model.ckpt.meta", prefix="net")
"""


def test_the_parts_are_enough_and_the_rest_can_follow(tmp_path):
    with checkpoint():
        classifier()
    (tmp_path / "letters.txt").write_text("a\nb\n")
    module = tf.Module()
    module.kernel = tf.Variable(normal(2, 3))
    words = tf.lookup.TextFileInitializer("letters.txt", tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, 0)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.string)])
    def serve(x):
        return tf.tensordot(tf.one_hot(module.table.lookup(x), 2), module.kernel, 1)

    tf.saved_model.save(module, "saved", signatures=serve)
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (run.returncode, "Traceback" in run.stderr) == (0, False), run.stderr
    with restored():
        names = {each.op.name for each in v1.global_variables()}
    assert names == keys("model.ckpt-fixed/model.ckpt")
    assert "net/one/kernel" in names
