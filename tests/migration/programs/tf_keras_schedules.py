"""`fit` with the callbacks that set the learning rate."""

import horovod.tensorflow.keras as hvd
from record import normal, save
from tensorflow import keras

hvd.init()
rank, results = hvd.rank(), {}
x = normal(rank, 16, 4)
SGD = getattr(keras.optimizers, "legacy", keras.optimizers).SGD


def compiled():
    model = keras.Sequential([keras.layers.Dense(3, input_shape=[4]), keras.layers.Dense(2)])
    model.set_weights([normal(7 + rank, *each.shape) / 2 for each in model.get_weights()])
    model.compile(hvd.DistributedOptimizer(SGD(0.02, momentum=0.5)), "mse")
    return model


def fit(model, *schedules):
    callbacks = [
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
        *schedules,
        keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: losses.append(logs["loss"])),
    ]
    losses = []
    model.fit(x, x[:, :2], batch_size=4, epochs=4, shuffle=False, verbose=0, callbacks=callbacks)
    return [model.get_weights(), losses]


results["warm-up"] = fit(compiled(), hvd.callbacks.LearningRateWarmupCallback(0.02, 3, True, 4))
results["decay"] = fit(compiled(), hvd.callbacks.LearningRateScheduleCallback(0.02, 0.5, 1))
schedule = hvd.callbacks.LearningRateScheduleCallback(0.02, lambda epoch: 1 / (1 + epoch), 1, 3)
results["schedule"] = fit(compiled(), schedule)

save(rank, results)
