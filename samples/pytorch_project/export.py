"""Write model.onnx into the working folder."""

import torch
from model import load

example = (torch.rand(1, 3, 32, 32),)
names = {"input_names": ["image"], "output_names": ["scores"]}
axes = {"image": {0: "N"}}
torch.onnx.export(load(), example, "model.onnx", **names, dynamic_axes=axes, dynamo=False)
