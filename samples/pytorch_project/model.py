"""A small image classifier with a fault that is common: its export loses a branch."""

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()
        )
        self.head = nn.Linear(32 * 7 * 7, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        # Callers pass values from 0 to 1, or pixels. Tracing keeps only its example's way.
        if image.max() > 10:
            image = image / 255
        return self.head(self.features(image).flatten(1))


def load() -> Classifier:
    """Return the model. A real project would load its checkpoint here."""
    torch.manual_seed(0)
    return Classifier().eval()
