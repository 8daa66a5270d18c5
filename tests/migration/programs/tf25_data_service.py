"""The data service, with its dispatcher on either side. The script is the compute worker too."""

import os
import subprocess
import sys

import horovod.tensorflow as hvd
import tensorflow as tf
from horovod.runner.common.util import env
from horovod.tensorflow.data.compute_service import TfDataServiceConfig, tf_data_service
from horovod.tensorflow.data.compute_worker import main
from record import save


def start(side):
    if hvd.rank() == 0:
        launchers = ("PMI_", "DMLC_NUM_", "DMLC_WORKER_")
        alone = {key: text for key, text in os.environ.items() if not key.startswith(launchers)}
        workers.append(subprocess.Popen([sys.executable, __file__, side], env=alone))
    return TfDataServiceConfig.read(f"{side}.json", wait_for_file_creation=True)


def times_read(dataset):
    """By both ranks together, for each of the ten numbers."""
    counts = tf.reduce_sum(tf.one_hot([int(each) for each in dataset] + [-1], 10), 0)
    return hvd.allreduce(counts, op=hvd.Sum)


def stop(config):
    if hvd.rank() == 0:
        config.compute_client().shutdown()
        assert workers.pop().wait() == 0


if sys.argv[1:]:
    main(1, sys.argv[1], f"{sys.argv[1]}.json", 120)
    sys.exit()

hvd.init()
numbers, workers = tf.data.Dataset.range(10), []
results = {"place": env.get_env_rank_and_size()}

config = start("compute")
for is_shared in (False, True):
    dataset = numbers.send_to_data_service(config, hvd.rank(), hvd.size(), reuse_dataset=is_shared)
    results[f"shared {is_shared}"] = times_read(dataset)
dataset = numbers.repeat().send_to_data_service(config, hvd.rank(), hvd.size(), "parallel_epochs")
results["in order"] = [int(each) for each in dataset.take(12)]
results["after"] = times_read([hvd.rank()])
stop(config)

config = start("training")
with tf_data_service(config, hvd.rank()) as address:
    served = tf.data.experimental.service.distribute("distributed_epoch", address)
    results["training side"] = times_read(numbers.apply(served))
    stop(config)
save(hvd.rank(), results)
