"""Noticing an `lr` that was meant for Adam, whoever set it."""

import warnings

from surestep.torch._runtime.buckets import Group

_LARGEST_LEFTOVER = 0.01
# A rate that has not risen for so many steps is no warm-up. A scheduler may rise once an epoch.
_PATIENCE, _SCHEDULED_PATIENCE = 10, 300


class RateWatch:
    """Warns once of a group whose `lr` peaks at Adam's size. A warm-up from 0 has yet to peak."""

    def __init__(self, groups: list[Group] | None) -> None:
        """Without the groups it stays silent: a resumed run may be at the end of its decay."""
        self._watching = groups is not None
        # Each group's highest rate, and the steps since it rose.
        self._peaks: dict[int, tuple[float, int]] = {}
        if groups and _is_leftover(lr := max(group["lr"] for group in groups)):
            self._warn(lr)

    def check(self, groups: list[Group]) -> None:
        for index, group in enumerate(groups if self._watching else ()):
            lr, (peak, since) = group["lr"], self._peaks.get(index, (0.0, 0))
            if not isinstance(lr, float):
                continue
            peak, since = self._peaks[index] = (lr, 0) if lr > peak else (peak, since + 1)
            may_rise = lr == peak and group.get("initial_lr", 0) > _LARGEST_LEFTOVER
            if _is_leftover(peak) and since >= (_SCHEDULED_PATIENCE if may_rise else _PATIENCE):
                self._warn(peak)
                return

    def _warn(self, lr: float) -> None:
        self._watching = False
        warnings.warn(
            f"lr={lr:g} makes every step that much smaller: lr is a multiplier. Omit it, and let "
            "any schedule peak at 1.",
            RuntimeWarning,
            stacklevel=5,
        )


def _is_leftover(lr: float) -> bool:
    return 0 < lr <= _LARGEST_LEFTOVER
