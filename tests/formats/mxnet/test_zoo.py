"""Whole networks with seeded weights, exported with no flags. Needs the extra `zoo`."""

import sys

import numpy as np
import pytest

from tests.real_mxnet import mx
from tests.support import assert_agree, nd, normal, repair, run_onnx

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*is already initialized")]


class Seeded(mx.init.Xavier):
    """Some zoo models hand their vectors to the network's initializer, which Xavier refuses."""

    def _init_weight(self, name, array):
        if array.ndim > 1:
            super()._init_weight(name, array)
        else:
            array[:] = name.endswith(("gamma", "var"))


def assert_exported(net, *inputs, same_numbers=True, verdict="verified"):
    """Verified by modelfix, and equal to Gluon at inputs that modelfix did not choose."""
    mx.random.seed(0)
    net.initialize(Seeded(magnitude=2.5))
    net.hybridize()
    outputs = net(*map(nd, inputs))
    net.export("model")
    report = repair("model", validate=True)
    assert report.verdict == verdict, report.findings
    names = ["data"] if len(inputs) == 1 else [f"data{number}" for number in range(len(inputs))]
    feeds = {
        name: x
        for name, x in zip(names, inputs, strict=True)
        if name in {i.name for i in report.export.inputs}
    }
    got, want = run_onnx(report, **feeds), [each.asnumpy() for each in flattened(outputs)]
    assert [each.shape for each in got] == [each.shape for each in want]
    if same_numbers:
        assert_agree(got, want, share=1e-4)


def flattened(outputs):
    if isinstance(outputs, tuple | list):
        return [each for part in outputs for each in flattened(part)]
    return [] if outputs is None else [outputs]


@pytest.mark.parametrize(
    "name",
    [
        *("alexnet", "vgg11_bn", "resnet18_v1", "resnet50_v2", "squeezenet1.0", "densenet121"),
        *("inceptionv3", "mobilenet0.5", "mobilenetv2_0.5"),
    ],
)
def test_gluon(name):
    side = 299 if name == "inceptionv3" else 224
    assert_exported(mx.gluon.model_zoo.vision.get_model(name), normal(1, 3, side, side))


def gluoncv_model(name, **options):
    np.float, np.int = float, int  # Gone from numpy 1.24 on, and GluonCV uses them.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)  # GluonCV refuses to import beside torch 2.
        from gluoncv import model_zoo

    return model_zoo.get_model(name, pretrained=False, **options)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(
            (name, (1, 3, 224, 224))
            for name in (
                "resnet18_v1b",
                "resnest14",
                "se_resnet18_v2",
                "mobilenetv3_small",
                "darknet53",
                "googlenet",
            )
        ),
        ("cifar_wideresnet16_10", (2, 3, 32, 32)),
        ("c3d_kinetics400", (1, 3, 16, 112, 112)),
        ("r2plus1d_resnet18_kinetics400", (1, 3, 8, 64, 64)),
    ],
)
def test_gluoncv_classifiers(name, shape):
    assert_exported(gluoncv_model(name), normal(*shape))


@pytest.mark.parametrize(
    "name",
    [
        "simple_pose_resnet18_v1b",
        "mobile_pose_mobilenetv3_small",
        "fcn_resnet50_voc",
        "psp_resnet50_ade",
        "deeplab_resnet50_ade",
    ],
)
def test_gluoncv_dense_prediction(name):
    options = {} if "pose" in name else {"crop_size": 96}
    assert_exported(gluoncv_model(name, pretrained_base=False, **options), normal(1, 3, 96, 96))


@pytest.mark.parametrize(
    "name",
    [
        "ssd_512_mobilenet1.0_voc",
        "yolo3_mobilenet0.25_voc",
        "center_net_resnet18_v1b_voc",
        "center_net_resnet18_v1b_dcnv2_voc",
        "faster_rcnn_resnet50_v1b_voc",
        "faster_rcnn_fpn_resnet50_v1b_coco",
    ],
)
def test_gluoncv_detectors(name):
    """Seeded weights give near-ties, so the numbers are left to modelfix's staged comparison."""
    net = gluoncv_model(name, pretrained_base=False)
    if name.startswith("center_net"):
        # Untrained, its logits pass 1,000: every score would be 0 or 1, and show nothing.
        scores = net.heads[0][-1].weight
        scores.init = mx.init.Normal(1e-4)
        scores.initialize(force_reinit=True)
    # With these weights, SSD gives the same boxes for every image.
    verdict = "ran" if name.startswith("ssd") else "verified"
    assert_exported(net, normal(1, 3, 160, 192), same_numbers=False, verdict=verdict)


def tokens(*shape, high=50):
    return np.random.default_rng(0).integers(high, size=shape).astype("float32")


@pytest.mark.parametrize("lengths", [[], [np.float32([9, 4, 12])]], ids=["full", "padded"])
def test_gluonnlp_bert(lengths):
    from gluonnlp.model import BERTEncoder, BERTModel

    encoder = BERTEncoder(num_layers=2, units=32, hidden_size=64, max_length=40, num_heads=4)
    net = BERTModel(
        encoder, 50, 2, units=32, embed_size=32, use_decoder=False, use_classifier=False
    )
    assert_exported(net, tokens(3, 12), tokens(3, 12, high=2), *lengths)


def test_gluonnlp_transformer_encoder():
    from gluonnlp.model import TransformerEncoder

    net = TransformerEncoder(num_layers=2, units=16, hidden_size=32, max_length=40, num_heads=4)
    assert_exported(net, normal(2, 7, 16))


def test_gluonnlp_character_encoder():
    from gluonnlp.model import ConvolutionalEncoder

    assert_exported(ConvolutionalEncoder(output_size=6), normal(9, 2, 15))


def forecaster(name):
    from gluonts.mx import DeepAREstimator, NBEATSEstimator, SimpleFeedForwardEstimator
    from gluonts.mx.model.lstnet import LSTNetEstimator

    return {
        "feedforward": lambda: SimpleFeedForwardEstimator(prediction_length=4, sampling=False),
        "nbeats": lambda: NBEATSEstimator(
            "H",
            4,
            num_stacks=2,
            widths=[16],
            stack_types=["T", "S"],
            expansion_coefficient_lengths=[3],
        ),
        "lstnet": lambda: LSTNetEstimator(
            4, 16, num_series=2, skip_size=2, ar_window=3, channels=4, kernel_size=3
        ),
        "deepar": lambda: DeepAREstimator("H", 3, num_cells=8, num_parallel_samples=2),
    }[name]()


@pytest.mark.parametrize("name", ["feedforward", "nbeats", "lstnet", "deepar"])
def test_gluonts(name):
    from gluonts.dataset.common import ListDataset

    series = abs(normal(2, 800)) + 1
    entries = [{"start": "2020-01-01", "target": series if name == "lstnet" else series[0]}]
    dataset = ListDataset(entries * 3, "H", one_dim_target=name != "lstnet")
    estimator = forecaster(name)
    with estimator.trainer.ctx:
        trained = estimator.create_training_network()
        trained.initialize(mx.init.Xavier())
        batch = next(
            iter(
                estimator.create_training_data_loader(
                    estimator.create_transformation().apply(dataset)
                )
            )
        )
        trained(*batch.values())
        predictor = estimator.create_predictor(estimator.create_transformation(), trained)
    net = predictor.prediction_net
    net.hybridize()
    list(predictor.predict(dataset))
    net.export("model")
    report = repair("model", validate=True)
    # DeepAR samples its forecast from a Student's t, which ONNX cannot draw from.
    if name == "deepar":
        assert [f.rule for f in report.findings if f.blocks] == ["unsupported-operator"]
    else:
        assert report.verdict == "verified", report.findings
