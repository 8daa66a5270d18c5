"""Small torch modules, and their exports."""

import warnings
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn


def exported(module, *example, name="model.onnx", dynamo=False, **options):
    """Export in eval mode, with the TorchScript exporter unless `dynamo` is set."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), example, name, dynamo=dynamo, **options)
    return Path(name)


def seeded(build, *args):
    torch.manual_seed(0)
    return build(*args).eval()


def nudge(module, path):
    """Change one weight of the submodule at `path`."""
    with torch.no_grad():
        module.get_submodule(path).weight.view(-1)[0] += 0.5


class Calls(nn.Module):
    """A module around a function of tensors."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.norm.running_var.uniform_(0.2, 0.5)

    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x
        return self.relu(out)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Block(), Block())
        self.drop, self.head = nn.Dropout(0.5), nn.Linear(8 * 8 * 8, 10)

    def forward(self, x):
        return self.head(self.drop(self.blocks(self.stem(x)).flatten(1)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.scale = 0.25

    def forward(self, x, bias, past=None):
        parts = self.query, self.key, self.value
        q, k, v = (part(x).reshape(x.shape[0], -1, 2, 16).transpose(1, 2) for part in parts)
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        weights = (q @ k.transpose(2, 3) * self.scale + bias).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2)), (k, v)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = Attention(), nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x, bias, past=None):
        attended, cache = self.attention(x, bias, past)
        x = self.norm(x + attended)
        return x + self.mlp(x), cache


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.types = nn.Embedding(50, 32), nn.Embedding(2, 32)
        self.places = nn.Embedding(64, 32)
        self.layer = nn.ModuleList(Layer() for _ in range(2))

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.words(input_ids) + self.types(token_type_ids)
        x = x + self.places(torch.arange(input_ids.shape[1]))
        for layer in self.layer:
            x, _ = layer(x, (1.0 - attention_mask[:, None, None, :]) * -1e4)
        return x


def exported_cnn(module, **options):
    axes = {"x": {0: "N"}}
    example = torch.rand(2, 3, 16, 16)
    return exported(module, example, input_names=["x"], dynamic_axes=axes, **options)


def exported_encoder(module, **options):
    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = [torch.ones(2, 5, dtype=torch.long) for _ in names]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    return exported(module, *example, input_names=names, dynamic_axes=axes, **options)
