"""Public models as their users load and export them. Each loader is a source for `--against`.

CHANGED_MODULE, in the environment, names a module of which one weight is then changed.
"""

import os

import torch
import transformers
from torch.export import Dim

LAYERS = 6
CACHE = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def distilbert():
    return changed(transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased"))


def distilgpt2():
    return changed(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))


def resnet18():
    import timm

    return changed(timm.create_model("resnet18.a1_in1k", pretrained=True))


def changed(model):
    if path := os.environ.get("CHANGED_MODULE"):
        with torch.no_grad():
            model.get_submodule(path).weight.view(-1)[5] += 1
    return model


class WithFlatCache(torch.nn.Module):
    """Neither exporter takes Hugging Face's cache object, so exports go through such a wrapper."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        )
        layers = result.past_key_values.layers
        return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))


def export(name, path, dynamo):
    model = globals()[name]()
    ids, mask = torch.randint(999, (2, 5)), torch.tensor([[1] * 8, [0] + [1] * 7])
    tokens = {0: "batch", 1: "length"}
    outputs = None
    if name == "resnet18":
        example, axes = (torch.rand(2, 3, 224, 224),), {"x": {0: "batch"}}
    elif name == "distilbert":
        example = ids, mask[:, :5].flip(1)
        axes = {"input_ids": tokens, "attention_mask": tokens}
    else:
        model = WithFlatCache(model)
        past = [torch.randn(2, 12, 3, 64) for _ in CACHE]
        example = ids, mask, torch.arange(3, 8).repeat(2, 1), past
        axes = {"input_ids": tokens, "attention_mask": {0: "batch", 1: "total"}}
        axes |= {"position_ids": tokens}
        axes |= {f"past_key_values.{each}": {0: "batch", 2: "past"} for each in CACHE}
        outputs = ["logits", *(f"present.{each}" for each in CACHE)]
    sizes = {"dynamic_axes": axes}
    if dynamo:
        shapes = [dict.fromkeys(each, Dim.DYNAMIC) for each in axes.values()]
        sizes = {"dynamic_shapes": [*shapes[:3], shapes[3:]] if outputs else shapes}
    names = {"input_names": [*axes], "output_names": outputs}
    torch.onnx.export(model.eval(), example, path, dynamo=dynamo, **names, **sizes)
