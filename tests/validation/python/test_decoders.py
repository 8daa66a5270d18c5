"""A decoder with a cache gets inputs that fit each other, with no flags."""

import numpy as np
import pytest

from tests.onnx_support import gate
from tests.validation.python.support import Layer, exported, nn, seeded, torch
from tests.validation.support import trigger

pytestmark = pytest.mark.usefixtures("in_one_process")


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(600, 32)
        self.layer = Layer()

    def forward(self, input_ids, attention_mask, position_ids, past_key_values):
        ((key, value),) = past_key_values
        steps = torch.arange(attention_mask.shape[1])
        is_seen = steps <= self.first_step(key) + torch.arange(input_ids.shape[1])[:, None]
        bias = torch.where(is_seen & attention_mask[:, None, None].bool(), 0, -1e9)
        x = self.words(input_ids) + self.places(position_ids)
        return self.layer(x, bias, (key, value))

    def first_step(self, key):
        return key.shape[2]


class SpecialStart(Decoder):
    def first_step(self, key):
        return key.shape[2] if key.shape[2] else 99


def export(module, mask_length="total"):
    ids, past = torch.ones(2, 3, dtype=torch.long), torch.rand(2, 2, 4, 16)
    axes = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: mask_length},
        "position_ids": {0: "batch", 1: "length"},
        "past_key_values.0.key": {0: "batch", 2: "past"},
        "past_key_values.0.value": [0, 2],
    }
    example = ids, torch.ones(2, 7, dtype=torch.long), ids + 1, ((past, past + 1),)
    return exported(module, *example, input_names=[*axes], dynamic_axes=axes)


@pytest.mark.parametrize("mask_length", ["total", "past + 1"])
def test_the_inputs_fit_each_other_with_an_empty_cache_and_a_filled_one(mask_length):
    module, seen = seeded(Decoder), []
    path = export(module, mask_length)
    module.register_forward_pre_hook(lambda _, args: seen.append(args))
    report = gate(path, against=module, effort=0.3)
    assert (report.verdict, report.findings) == ("verified", ())
    lengths = {(past[0][0].shape[2], ids.shape[1]) for ids, _, _, past in seen}
    assert lengths >= {(0, 1), (0, 5), (5, 1), (3, 4)}
    for ids, mask, positions, ((key, value),) in seen:
        assert ids.min() >= 0 and ids.max() < 50
        assert key.shape == value.shape and mask.shape[1] == key.shape[2] + ids.shape[1]
        assert np.isin(np.diff(positions), (0, 1)).all()
    _, mask, positions, _ = seen[0]
    assert positions[:, -1].tolist() == (mask.sum(1) - 1).tolist()


def test_a_fault_that_only_an_empty_cache_shows_is_found():
    module = seeded(SpecialStart)
    assert trigger(gate(export(module), against=module, effort=0.3)) == "when past is 0"
