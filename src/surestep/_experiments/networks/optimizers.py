"""The optimizers that the paper compares, under its names."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import torch

from surestep.torch import IMASPSSafe, SPSMax, SPSSafe

# The paper's lambda. IMA with step eta is heavy ball with step eta / (1 + lambda).
_AVERAGING = 9.0


class Method(NamedTuple):
    """An optimizer, and the one setting that is tuned."""

    name: str
    setting: Literal["step", "c", "M", "f*"]
    value: float | Literal["smooth"]

    def __str__(self) -> str:
        value = "smooth M" if self.value == "smooth" else f"{self.setting} = {self.value:g}"
        return f"{self.name}, {value}"

    def build(
        self, params: Iterable[torch.Tensor], batches_per_epoch: float
    ) -> torch.optim.Optimizer:
        match self.name, self.value:
            case "SGD", float(step):
                return torch.optim.SGD(params, step)
            case "IMA", float(step):
                weight = 1 / (1 + _AVERAGING)
                return torch.optim.SGD(params, step * weight, momentum=_AVERAGING * weight)
            case "Adam", float(step):
                return torch.optim.Adam(params, step)
            case "SPS_max", float(c):
                return SPSMax(params, c, cap=1.0)
            case "smooth SPS_max", float(c):
                return SPSMax(params, c, cap=1.0, batches_per_epoch=batches_per_epoch)
            case "IMA-SPS", float(optimal_loss):
                return IMASPSSafe(params, 0.0, optimal_loss, _AVERAGING)
            case "SPS_safe", safeguard:
                return SPSSafe(params, safeguard)
            case "IMA-SPS_safe", safeguard:
                return IMASPSSafe(params, safeguard, averaging=_AVERAGING)
        raise ValueError(f"There is no method {self!r}.")
