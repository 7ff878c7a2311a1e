"""Warnings about a run, drawn from its statistics without waiting for the device."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch

from surestep._core import Value
from surestep._rules.polyak import BELOW_BOUND

_STEPS_BETWEEN_COPIES = 20
# Each statistic, the value at which it is alarming, and the warning.
_ALARMS = {
    "skipped_in_a_row": (
        10,
        "Many steps in a row were skipped for a NaN or infinite loss or gradient, or one whose "
        "square overflows. They did not move the weights; check the data and the loss.",
    ),
    "corrupt": (
        10,
        "Many gradients were so much larger than the rest that they were taken for corrupt. Mend "
        "the data if they are, since those that keep pointing one way may come to count in full. "
        "If they come from a rare class or from rare, large targets, those may be learned late or "
        "not at all: use larger batches, or robust=False.",
    ),
    "below_bound": (1, BELOW_BOUND),
    "ceiling_hits": (
        2,
        "The gradient seems to be clipped before step(). This optimizer sizes its step by the "
        "gradient's norm, so that inflates the step. Remove the clipping: none is needed.",
    ),
}


class Alarms:
    """Gives each warning once."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._calls = 0
        self._copy: tuple[torch.Tensor, Any] | None = None

    def check(self, statistics: dict[str, Value], muted: Iterable[str]) -> None:
        self._given.update(muted)
        alarms = {name: alarm for name, alarm in _ALARMS.items() if name in statistics}
        values = [statistics[name] for name in alarms]
        if isinstance(values[0], torch.Tensor):
            values = self._earlier(values)
        for (name, (threshold, message)), value in zip(alarms.items(), values, strict=False):
            if value >= threshold and name not in self._given:
                self._given.add(name)
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _earlier(self, values: list[torch.Tensor]) -> list[Value]:
        """Start copying the values to the host, and return an earlier copy if one has arrived."""
        self._calls += 1
        if values[0].is_meta or self._calls % _STEPS_BETWEEN_COPIES:
            return []
        if values[0].is_cpu:
            return values
        if self._copy is not None and not self._copy[1].query():
            return []
        arrived = [] if self._copy is None else self._copy[0].tolist()
        copy = torch.stack(values).to("cpu", non_blocking=True)
        self._copy = copy, torch.accelerator.current_stream(values[0].device).record_event()
        return arrived
