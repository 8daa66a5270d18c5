"""Remove the pins to devices."""

import re
from collections.abc import Iterator
from copy import deepcopy

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.native import stored_def
from modelfix.transforms.steps import step

RULE = Rule(
    "MF110",
    "device-pins",
    """Nodes are pinned to a GPU, a second CPU or another machine of the cluster that trained them.

TensorFlow refuses to restore them elsewhere: "Cannot assign a device for operation". The pins are
removed. Those to the first local CPU, which every saver sets, stay.""",
    severity="warning",
    optional=True,
)

_ANYWHERE = re.compile(r"(?i)(/job:localhost)?(/replica:0)?(/task:0)?(/?(device:)?cpu(:[0*])?)?")


@step(RULE, order=160)
def unpin(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Remove the device pins from nodes and saved variables. Yield a finding if a node had one."""
    if options.keep_collectives:
        return  # A graph that trains on stays where it was placed.
    pinned, devices = [], set()
    for node in (node for graph in model.all_graphs() for node in graph.nodes):
        stored = stored_def(node)
        if stored and not _ANYWHERE.fullmatch(stored.device):
            pinned.append(node)
            devices.add(stored.device)
            # Edit a copy, since the writer finds changes by comparing with the source's message.
            node.native = unpinned = deepcopy(stored)
            unpinned.ClearField("device")
    for saved in model.objects.nodes:
        if not _ANYWHERE.fullmatch(saved.variable.device):
            saved.variable.ClearField("device")
    if pinned:
        yield RULE.fixed(f"freed {counted(len(pinned), 'node')} from {listed(sorted(devices))}")
