"""The answers are NumPy's, and those of MXNet's own trainer on all ranks' batches together."""

import time
from pathlib import Path

import horovod.mxnet as hvd
import mxnet as mx
import numpy as np
from record import normal, save

hvd.init()
rank, got, want = hvd.rank(), {}, {}
both = np.stack([normal(each, 2, 3) for each in range(2)])


def mine():
    return mx.nd.array(both[rank])


def check(name, ours, theirs):
    got[name], want[name] = ours.asnumpy() if hasattr(ours, "asnumpy") else ours, theirs


check("average", hvd.allreduce(mine()), both.mean(0))
check("positional sum", hvd.allreduce(mine(), False), both.sum(0))
check("largest", hvd.allreduce(mine(), op=hvd.Max), both.max(0))
check("scaled", hvd.allreduce(mine(), prescale_factor=0.5, postscale_factor=4), both.sum(0))
check("in place", hvd.allreduce_(mine(), name="same"), both.mean(0))
check("grouped", hvd.grouped_allreduce([mine(), mine()[0]])[1], both.mean(0)[0])
check("grouped in place", hvd.grouped_allreduce_([mine()], average=False)[0], both.sum(0))
check("gathered", hvd.allgather(mine()[: 1 + rank]), np.concatenate([both[0, :1], both[1]]))
check("broadcast", hvd.broadcast(mine(), 1), both[1])
check("broadcast in place", hvd.broadcast_(mine(), root_rank=0), both[0])
check("object", hvd.broadcast_object({"rank": rank}, 1), {"rank": 1})
check("objects", hvd.allgather_object("x" * (1 + 5 * rank)), ["x", "x" * 6])
if rank == 0:
    time.sleep(0.5)
    Path("ready").touch()
with mx.np_shape():  # Otherwise MXNet takes a size of 0 for an unknown one.
    hvd.allreduce(mx.nd.zeros(0))
check("an empty array waits", Path("ready").exists(), True)

OPTIONS = {"learning_rate": 0.05, "momentum": 0.9, "wd": 0.01}


def batch(step, ranks):
    return mx.nd.array(np.concatenate([normal(10 * step + each, 4, 4) for each in ranks]))


def gluon(trainer_of, ranks):
    network = mx.gluon.nn.Sequential()
    network.add(mx.gluon.nn.Dense(3, "tanh", in_units=4), mx.gluon.nn.Dense(2))
    mx.random.seed(ranks[0])
    network.initialize(mx.init.Normal(0.5))
    if len(ranks) == 1:  # The last layer's size is not known yet, so its broadcast must wait.
        hvd.broadcast_parameters(network.collect_params())
    trainer = trainer_of(network.collect_params(), "sgd", dict(OPTIONS))
    for step in range(20):
        x = batch(step, ranks)
        with mx.autograd.record():
            loss = ((network(x) - x[:, :2]) ** 2).sum()
        loss.backward()
        trainer.step(len(x))
    return [each.data().asnumpy() for each in network.collect_params().values()]


def predivided(*arguments):
    return hvd.DistributedTrainer(*arguments, gradient_predivide_factor=4.0)


check("trainer", gluon(hvd.DistributedTrainer, [rank]), gluon(mx.gluon.Trainer, [0, 1]))
check("predivide", gluon(predivided, [rank]), want["trainer"])


def module(wrap, ranks):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
    model = mx.mod.Module(mx.sym.LinearRegressionOutput(scores, name="softmax"))
    rows = 4 * len(ranks)
    model.bind([("data", (rows, 4))], [("softmax_label", (rows, 2))])
    weights = {"fc_weight": normal(ranks[0], 2, 4), "fc_bias": normal(ranks[0], 2)}
    weights = {name: mx.nd.array(values) for name, values in weights.items()}
    if len(ranks) == 1:
        hvd.broadcast_parameters(weights, root_rank=0)
    model.set_params(weights, {})
    model.init_optimizer(None, wrap(mx.optimizer.SGD(rescale_grad=1 / rows, **OPTIONS)))
    for step in range(20):
        x = batch(step, ranks)
        model.forward_backward(mx.io.DataBatch([x], [x[:, :2]]))
        model.update()
    return model.get_params()[0]["fc_weight"].asnumpy()


check("module", module(hvd.DistributedOptimizer, [rank]), module(lambda same: same, [0, 1]))
save(rank, {"got": got, "want": want})
