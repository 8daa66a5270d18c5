"""`fit` with the optimizer and the callbacks that reduce, and the collectives."""

import horovod.tensorflow.keras as hvd
import numpy as np
from record import normal, save
from tensorflow import keras

hvd.init()
rank, results = hvd.rank(), {}
x = normal(rank, 16, 4)
SGD = getattr(keras.optimizers, "legacy", keras.optimizers).SGD


def compiled(**options):
    model = keras.Sequential([keras.layers.Dense(3, input_shape=[4]), keras.layers.Dense(2)])
    model.set_weights([normal(7 + rank, *each.shape) / 2 for each in model.get_weights()])
    model.compile(hvd.DistributedOptimizer(SGD(0.02, momentum=0.5), **options), "mse")
    return model


def fit(model):
    callbacks = [
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: losses.append(logs["loss"])),
    ]
    losses = []
    model.fit(x, x[:, :2], batch_size=4, epochs=4, shuffle=False, verbose=0, callbacks=callbacks)
    return [model.get_weights(), losses]


results["sum"] = fit(compiled(op=hvd.Sum))
results["predivide"] = fit(compiled(gradient_predivide_factor=2.0))

results["average"] = hvd.allreduce(np.float32(rank + 1), "average")
results["total"] = hvd.allreduce(x[0], average=False)
results["gathered"] = hvd.allgather(x[: 1 + rank])
results["broadcast"] = hvd.broadcast(3 + rank, 1, name="epoch")

save(rank, results)
