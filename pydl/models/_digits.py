"""Three classifiers of small images. Each takes (N, channels, height, width) and gives logits (N, classes)."""

import math

from pydl import nn
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.nn import functional as F

DIGIT = (1, 28, 28)
SMALLEST_SIDE = 16  # What two rounds of a 5x5 filter and 2x2 pooling leave one pixel of.


class SoftmaxRegression(nn.Module):
    """One linear layer over the pixels."""

    def __init__(self, shape: tuple[int, int, int] = DIGIT, classes: int = 10) -> None:
        super().__init__()
        self.output = nn.Linear(math.prod(shape), classes)

    def forward(self, images: Tensor) -> Tensor:
        """Logits (N, classes) for images (N, channels, height, width)."""
        logits: Tensor = self.output(images.flatten(1))
        return logits


class ImageMLP(nn.Module):
    """Two hidden ReLU layers, of 128 and 64 units."""

    def __init__(self, shape: tuple[int, int, int] = DIGIT, classes: int = 10) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.output = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        """Logits (N, classes) for images (N, channels, height, width)."""
        logits: Tensor = self.output(self.hidden(images.flatten(1)))
        return logits


class ImageCNN(nn.Module):
    """Two rounds of 5x5 convolution, ReLU and 2x2 max pooling, with 20 and 50 filters; then one linear layer."""

    def __init__(self, shape: tuple[int, int, int] = DIGIT, classes: int = 10, *, dropout: float = 0.0) -> None:
        super().__init__()
        channels, *sides = shape
        if min(sides) < SMALLEST_SIDE:
            raise ArgumentError(
                f"The convolutional network needs images of {SMALLEST_SIDE}x{SMALLEST_SIDE} or more, "
                f"not {sides[0]}x{sides[1]}. Choose the MLP."
            )
        self.first, self.second = nn.Conv2d(channels, 20, 5), nn.Conv2d(20, 50, 5)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(50 * math.prod(((side - 4) // 2 - 4) // 2 for side in sides), classes)

    def forward(self, images: Tensor) -> Tensor:
        """Logits (N, classes) for images (N, channels, height, width)."""
        # Pooling and ReLU commute, and pooling first leaves ReLU a quarter of the work.
        features = F.max_pool2d(self.first(images), 2).relu()
        features = F.max_pool2d(self.second(features), 2).relu()
        logits: Tensor = self.output(self.dropout(features.flatten(1)))
        return logits
