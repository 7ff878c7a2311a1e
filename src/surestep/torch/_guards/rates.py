"""Noticing an `lr` that was meant for Adam or SGD, whoever set it."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch

from surestep._core.checks import LARGEST_ADAM_RATE, LARGEST_LEFTOVER_RATE, warn_of_leftover_rate
from surestep.torch._runtime.state import Group

# A rate that has not risen for so many steps is no warm-up. A scheduler's may rise in stairs.
_PATIENCE, _SCHEDULED_PATIENCE = 10, 300


@dataclass
class _Peak:
    """A group's highest rate, and whether it may still be on its way up."""

    height: float = 0.0
    last: float = 0.0
    steps_since: int = 0
    # The steps that the last rise took, once there has been one.
    stride: int | None = None
    # A scheduler that steps once an epoch leaves the very same float in place until then.
    was_set_again: bool = False

    def see(self, lr: float) -> None:
        self.steps_since += 1
        self.was_set_again |= self.height > 0 and lr is not self.last
        if lr > self.height:
            self.stride = self.steps_since if self.height or self.steps_since > 1 else None
            self.height, self.steps_since = lr, 0
        elif self.last == self.height > 0 and lr <= LARGEST_ADAM_RATE * self.height:
            # No decay falls so far at once: the loop sets its own rate, but only after a step.
            self.height, self.steps_since, self.stride = lr, 0, None
        self.last = lr

    def is_final(self, scheduled: bool) -> bool:
        if self.last < self.height:
            return self.steps_since >= _PATIENCE
        if self.stride is None and scheduled:
            return self.was_set_again and self.steps_since >= _SCHEDULED_PATIENCE
        return self.steps_since >= max(_PATIENCE, 2 * (self.stride or 0))


class RateWatch:
    """Warns once of a group whose `lr` peaks at Adam's size. A warm-up from 0 has yet to peak."""

    def __init__(self, groups: list[Group] | None) -> None:
        """An optimizer that was loaded or copied gives no groups."""
        self._watching, self._loaded = True, groups is None
        self._peaks: defaultdict[int, _Peak] = defaultdict(_Peak)
        if groups:
            highest = max(float(group["lr"]) for group in groups)
            self._watching = not warn_of_leftover_rate(highest, stacklevel=4)

    def check(self, groups: list[Group]) -> None:
        if self._loaded:
            # A resumed run may be at the end of its decay. But trainers also load a new
            # optimizer's own state, as accelerate does to move it.
            self._watching, self._loaded = _on_host(groups[0]["statistics"]["steps"]) == 0, False
        for index, group in enumerate(groups if self._watching else ()):
            peak = self._peaks[index]
            peak.see(_on_host(group["lr"]))
            scheduled = _on_host(group.get("initial_lr", 0.0)) > LARGEST_LEFTOVER_RATE
            # Until the peak is known, OneCycleLR says where it will be.
            height = peak.height if peak.is_final(scheduled) else _on_host(group.get("max_lr", 0.0))
            # Beside a group at full speed, a tenth is a choice.
            chosen = height > LARGEST_ADAM_RATE and any(
                each.height > LARGEST_LEFTOVER_RATE for each in self._peaks.values()
            )
            if not chosen and warn_of_leftover_rate(height, stacklevel=4):
                self._watching = False
                return


def _on_host(value: float | torch.Tensor) -> float:
    """Return NaN, which fails every comparison, where reading would wait for a device."""
    return math.nan if isinstance(value, torch.Tensor) and not value.is_cpu else float(value)
