import ast
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.migration.support import assert_left, assert_ported, migrated, read, tree

CONFIG = "from horovod.tensorflow.data.compute_service import TfDataServiceConfig\n"


def test_names_and_modules_come_from_the_helpers():
    assert_ported(
        """
        from horovod.runner.common.util import env
        from horovod.tensorflow.data import compute_service as service
        from horovod.tensorflow.data.compute_service import tf_data_service
        rank, size = env.get_env_rank_and_size()
        address = tf_data_service(service.TfDataServiceConfig.read("config"), rank)
        """,
        """
        import byteps_env_compat as env
        import byteps_tf_data_compat as service
        from byteps_tf_data_compat import tf_data_service
        rank, size = env.get_env_rank_and_size()
        address = tf_data_service(service.TfDataServiceConfig.read("config"), rank)
        """,
        warnings=[(2, "run-differently"), (3, "run-differently")],
    )
    assert tree().keys() == {"train.py", "byteps_env_compat.py", "byteps_tf_data_compat.py"}
    for name in tree():
        ast.parse(read(name), feature_version=(3, 7))


@pytest.mark.parametrize(
    ("text", "line", "rule"),
    [
        ("import horovod.tensorflow.data.compute_service\n", 1, "hidden-horovod"),
        ("from horovod.tensorflow import data\n", 1, "hidden-horovod"),
        ("from horovod.tensorflow.data.compute_service import *\n", 1, "no-equivalent"),
        (
            "from horovod.runner.common.util import env\nenv.is_exportable\n",
            2,
            "no-equivalent",
        ),
        ("from horovod.runner.common.util import secret\n", 1, "no-equivalent"),
    ],
)
def test_what_the_helpers_cannot_stand_for_is_left(text, line, rule):
    assert_left(text, line, rule)


def test_the_line_that_starts_the_compute_workers_is_left_with_advice():
    line = "horovodrun -np 4 python -m horovod.tensorflow.data.compute_worker config.json\n"
    assert "python byteps_tf_data_compat.py" in assert_left(line, 1, "launch-not-ported", "run.sh")


def test_rank_and_size_follow_bpslaunch(monkeypatch):
    migrated({"train.py": "from horovod.runner.common.util.env import get_env_rank_and_size\n"})
    place = runpy.run_path("byteps_env_compat.py")["get_env_rank_and_size"]
    assert place() == (0, 1)
    layout = {"DMLC_NUM_WORKER": 3, "DMLC_WORKER_ID": 2, "BYTEPS_LOCAL_SIZE": 4}
    for name, number in (layout | {"BYTEPS_LOCAL_RANK": 1}).items():
        monkeypatch.setenv(name, str(number))
    assert place() == (9, 12)


def test_two_compute_workers_share_an_epoch_and_end_on_request():
    import tensorflow as tf

    migrated({"train.py": CONFIG})
    helper = runpy.run_path("byteps_tf_data_compat.py")
    config_type = helper["TfDataServiceConfig"]
    stale = config_type(1, 2, "compute", "127.0.0.1", 1, "00")
    stale.write("config.json")
    launch = os.environ | {"BYTEPS_LOCAL_SIZE": "2", "DMLC_NODE_HOST": "127.0.0.1"}
    command = [sys.executable, "byteps_tf_data_compat.py", "config.json", "--timeout", "120"]
    workers = [subprocess.Popen(command, env=launch | {"BYTEPS_LOCAL_RANK": n}) for n in "10"]
    try:
        while (config := config_type.read("config.json")) == stale:
            with pytest.raises(subprocess.TimeoutExpired):
                workers[1].wait(0.2)
        assert Path("config.json").stat().st_mode & 0o077 == 0
        dataset = tf.data.Dataset.range(20).send_to_data_service(config, 0)
        assert sorted(dataset.as_numpy_iterator()) == [*range(20)]
        config.compute_client().shutdown()
        assert [worker.wait(60) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
