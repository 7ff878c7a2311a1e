"""The parameters that have gradients in one step, and an optimizer's passes over them."""

import functools
import operator
from collections.abc import Callable, Hashable
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch

from surestep._core import Value
from surestep._rules.updates import Update
from surestep.torch._runtime import backends
from surestep.torch._runtime.fingerprints import Known, changed
from surestep.torch._runtime.precision import working_dtype
from surestep.torch._runtime.sorting import Group as Group
from surestep.torch._runtime.sorting import Needs, Sorted, own_part, sort
from surestep.torch._runtime.tracing import MOST_TERMS, coefficients_of, formula_of


class Cohort(NamedTuple):
    """Those parameters of a group to which the optimizer gave one label. They share an update."""

    group: Group
    # The group's, as a float, or as a scalar on the device.
    lr: Value
    label: Hashable


class Buckets:
    """Creates the state that is missing. Sums come as `scalars`, and so may coefficients."""

    def __init__(self, optimizer: torch.optim.Optimizer, needs: Needs, idle: torch.device) -> None:
        """The scalars go on the first device other than the CPU; with no gradients, on `idle`."""
        groups = optimizer.param_groups
        parts = [
            (k, part) for k, each in enumerate(groups) for part in sort(optimizer, each, needs)
        ]
        firsts = [part.bucket.params[0] for _, part in parts]
        devices = [param.device for param in firsts] or [idle]
        device = next((each for each in devices if each.type != "cpu"), devices[0])
        self.scalars = backends.scalars_for(device)
        self.rates = [self._rate(group["lr"]) for group in groups]
        self.sharded = any(part.shards for _, part in parts)
        # Whether something has changed a gradient since the backward pass.
        self.edited = any(part.bucket.columns["g"][0]._version for _, part in parts)
        self._parts = [(Cohort(groups[k], self.rates[k], part.label), part) for k, part in parts]

    @property
    def fitting(self) -> Value:
        """Whether any group's lr is not 0."""
        return functools.reduce(operator.or_, (lr != 0 for lr in self.rates))

    def run(self, update_of: Callable[[Cohort], Update | None], ok: Value = True) -> list[Value]:
        """Run each cohort's update, if it has one. Unless `ok`, no tensor changes.

        Returns three sums, whose means over ranks are the model's. Those without a term are 0.
        """
        return self._run([(part, update_of(cohort), ok) for cohort, part in self._parts])

    def move(self, update: Update, ok: Value) -> None:
        """Run an update that no step scales, on the groups whose lr is not 0."""
        self._run([(part, update, ok & (cohort.lr != 0)) for cohort, part in self._parts])

    def supply(
        self, name: str, value_of: Callable[[Cohort, torch.Tensor], torch.Tensor | None]
    ) -> None:
        """Let this step's updates read a tensor for each parameter, as a buffer of this name.

        It has the parameter's shape and sharding. All of a cohort may have None instead.
        """
        for cohort, (bucket, *_) in self._parts:
            values = [value_of(cohort, param) for param in bucket.params]
            if any(value is not None for value in values):
                parts = map(own_part, values, bucket.params)
                bucket.add(name, list(map(_laid_out, parts, bucket.columns["x"])))

    def restart_edited(self, known: Known) -> None:
        """Restart the parameters whose fingerprints in the last pass were not the known ones."""
        for _, (bucket, *_, rows) in self._parts:
            if rows is None:
                bucket.restart(bucket.exchange(known))
            elif rows.table not in known:
                changed(known, rows.table, rows.table)

    def remember(self, known: Known) -> None:
        """Store the fingerprints that the last pass left."""
        for _, part in self._parts:
            if part.rows is None:
                part.bucket.remember(known)

    def restart(self, group: Group, wanted: torch.Tensor) -> None:
        """Restart a group's parameters, if a scalar on the device says so."""
        for cohort, (bucket, *_) in self._parts:
            if cohort.group is group:
                bucket.restart(wanted.expand(len(bucket.params)))

    def _run(self, passes: list[tuple[Sorted, Update | None, Value]]) -> list[Value]:
        wanted = [each for each in passes if each[1] is not None and each[2] is not False]
        # All buckets' coefficients are computed at once: under Triton, by one kernel.
        lists = [[ok, *coefficients_of(update)] for _, update, ok in wanted]
        values = self.scalars.pack([value for each in lists for value in each]) if lists else []
        spans, totals = pairwise(accumulate(map(len, lists), initial=0)), [0.0] * MOST_TERMS
        for (part, update, _), (start, stop) in zip(wanted, spans, strict=True):
            for k, total in enumerate(part.bucket.run(update, values[start:stop])):
                totals[k] = totals[k] + max(part.shards, 1) * self.scalars.of(total)
            if part.rows is not None and formula_of(update).writes:
                part.rows.put_back()
        return list(map(self.scalars.of, totals))

    def _rate(self, lr: Value) -> Value:
        return self.scalars.of(lr) if isinstance(lr, torch.Tensor) else float(lr)


def _laid_out(value: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Return the value as a buffer of x would hold it."""
    if value.shape != x.shape:
        raise ValueError(f"Shape {tuple(value.shape)} does not fit {tuple(x.shape)}.")
    if backends.addressable([x], [x], [value]) and not value.is_neg():
        return value
    return torch.empty_like(x, dtype=working_dtype(x)).copy_(value)
