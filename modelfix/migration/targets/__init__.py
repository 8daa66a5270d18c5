"""The libraries that a project can be ported to. Each is one `Target`, and its templates."""

from modelfix.migration.targets.byteps import BYTEPS
from modelfix.migration.targets.torch import TORCH

TARGETS = {target.name: target for target in (BYTEPS, TORCH)}
