"""Residual networks for 32 x 32 images."""

import torch
from torch import nn
from torch.nn import functional as F


def _convolution(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class _Block(nn.Module):
    """He et al., "Deep residual learning for image recognition": the shortcut has no weights."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.padding = stride, outputs - inputs
        self.body = nn.Sequential(
            *(_convolution(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU()),
            *(_convolution(outputs, outputs), nn.BatchNorm2d(outputs)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = x
        if self.padding:
            shortcut = F.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.padding))
        return F.relu(self.body(x) + shortcut)


class _WideBlock(nn.Module):
    """Zagoruyko and Komodakis, "Wide residual networks": the activation comes first."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU())
        self.body = nn.Sequential(
            *(_convolution(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU()),
            _convolution(outputs, outputs),
        )
        self.projection = _convolution(inputs, outputs, stride, 1) if inputs != outputs else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        active = self.activation(x)
        return self.body(active) + (x if self.projection is None else self.projection(active))


def _stages(block: type[nn.Module], repeats: int, width: int) -> list[nn.Module]:
    blocks, inputs = [], 16
    for stage, outputs in enumerate((width, 2 * width, 4 * width)):
        for repeat in range(repeats):
            blocks.append(block(inputs, outputs, 2 if stage and not repeat else 1))
            inputs = outputs
    return blocks


def _head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def resnet(depth: int, classes: int) -> nn.Module:
    """The depth is 6 n + 2."""
    stem = _convolution(3, 16), nn.BatchNorm2d(16), nn.ReLU()
    return nn.Sequential(*stem, *_stages(_Block, depth // 6, 16), *_head(64, classes))


def wide_resnet(depth: int, widening: int, classes: int) -> nn.Module:
    """The depth is 6 n + 4."""
    body, width = _stages(_WideBlock, depth // 6, 16 * widening), 64 * widening
    tail = nn.BatchNorm2d(width), nn.ReLU(), *_head(width, classes)
    return nn.Sequential(_convolution(3, 16), *body, *tail)
