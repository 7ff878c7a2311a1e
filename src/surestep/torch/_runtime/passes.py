"""An optimizer's passes over its buckets, and the scalars between them.

Rules do not branch, so their scalars may be floats, tensors that stay on the device, or symbols.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from surestep._core import Value
from surestep._rules.updates import Update
from surestep.torch._runtime import backends
from surestep.torch._runtime.buckets import IDLE, Bucket, Needs, sort
from surestep.torch._runtime.state import Group
from surestep.torch._runtime.statistics import Statistics, running
from surestep.torch._runtime.tracing import Shape, taken_apart

# A bucket, the shape of its update, and `ok` followed by the coefficients.
Task = tuple[Bucket, Shape, list[Value]]
Advance = Callable[["Passes", Value], None]


class Passes:
    """Its scalars are Python's floats, for a model on the CPU. It serves while it is `current`."""

    # For each group: its lr, and whether that is not 0.
    rates: list[Value]
    moving: list[Value]
    # Turns a number or a sum into this kind of scalar.
    scalar: Any = float

    def __init__(self, groups: list[Group], buckets: list[Bucket], device: torch.device) -> None:
        self.groups, self.buckets, self.device = list(groups), buckets, device
        self.sharded = any(bucket.shards for bucket in buckets)
        self._members = _members(self.groups)
        self._indices = [list(map(id, self.groups)).index(id(each.group)) for each in buckets]

    @staticmethod
    def of(optimizer: torch.optim.Optimizer, needs: Needs, default: torch.device) -> "Passes":
        """The scalars go on the first device other than the CPU; with no gradients, `default`."""
        buckets = list(sort(optimizer, needs))
        buckets = buckets if any(bucket.label != IDLE for bucket in buckets) else []
        devices = [bucket.backend.device for bucket in buckets] or [default]
        device = next((each for each in devices if each.type != "cpu"), devices[0])
        return passes_for(device)(optimizer.param_groups, buckets, device)

    def current(self, optimizer: torch.optim.Optimizer, buffers: Sequence[str]) -> bool:
        """Gather a new step's tensors, and tell whether the buckets still fit them."""
        if _members(optimizer.param_groups) != self._members:
            return False
        for bucket in self.buckets:
            try:
                bucket.columns = {} if bucket.rows else bucket.gather(optimizer.state, buffers)
            except KeyError:  # Something has cleared the state.
                return False
            if bucket.rows or not bucket.backend.accepts(bucket.columns):
                return False
        return True

    def step(self, advance: Advance, statistics: Statistics, loss: Value, options: Any) -> None:
        """Take a step. If it fails, the statistics stay. `options` are all else that it reads."""
        # Whether something has changed a gradient since the backward pass.
        self.edited = any(b.label != IDLE and b.columns["g"][0]._version for b in self.buckets)
        given = [loss, *(group["lr"] for group in self.groups)]
        try:
            self._step(advance, statistics, given, options)
        finally:
            for bucket in self.buckets:
                bucket.columns = {}

    @property
    def fitting(self) -> Value:
        """Whether any group's lr is not 0."""
        return functools.reduce(operator.or_, self.moving)

    def run(
        self, update_of: Callable[[Bucket], Update | None], ok: Value = True, terms: int = 0
    ) -> list[Value]:
        """Run each bucket's update, if it has one. `ok` is a scalar, or a function of the bucket.

        Returns so many sums, whose means over ranks are the model's. Unless `ok`, no tensor
        changes, and the sums mean nothing.
        """
        tasks = []
        for bucket in self.buckets:
            values = [ok(bucket) if callable(ok) else ok]
            if values[0] is not False and (update := update_of(bucket)) is not None:
                tasks.append((bucket, taken_apart(update, values), values))
        parts: list[list[Value]] = [[] for _ in range(terms)]
        for shards, sums in self._run(tasks):
            for part, each in zip(parts, map(self.scalar, sums), strict=False):
                part.append(shards * each if shards > 1 else each)
        # On a device, adding a 0 would cost a kernel.
        zero = self.scalar(0.0)
        return [functools.reduce(operator.add, part) if part else zero for part in parts]

    def call(self, function: Callable[[Any], Any], *values: Value) -> list[Value]:
        """Run code other than the rules. Under Triton, only such code runs anew at each step.

        It gets the values as a list of floats or as a vector, and may return others likewise.
        """
        results = function(self._packed(values))
        return [] if results is None else list(map(self.scalar, results))

    def supply(self, name: str, label: Hashable, values_of: Callable[[list[Tensor]], Any]) -> None:
        """Give the parameters with this label a buffer for this step, sharded as they are."""
        buckets = [bucket for bucket in self.buckets if bucket.label == label]

        def add(_: Any) -> None:
            values = iter(values_of([param for bucket in buckets for param in bucket.params]))
            for bucket in buckets:
                bucket.add(name, [next(values) for _ in bucket.params])

        self.call(add)

    def _step(self, advance: Advance, statistics: Statistics, given: list[Value], _: Any) -> None:
        old = {name: self.scalar(statistics[name]) for name in running(statistics)}
        new = self._advanced(advance, statistics, old, list(map(self.scalar, given)))
        statistics.update(zip(old, map(float, new), strict=True))

    def _advanced(
        self, advance: Advance, statistics: Statistics, old: Statistics, given: list[Value]
    ) -> list[Value]:
        """Run the step on these statistics, loss and rates. Returns the new statistics."""
        loss, *self.rates = given
        # The host knows whether its own number is 0, which saves work on the device.
        lrs = (group["lr"] for group in self.groups)
        pairs = zip(self.rates, lrs, strict=True)
        self.moving = [rate != 0 if torch.is_tensor(lr) else bool(lr) for rate, lr in pairs]
        for bucket, k in zip(self.buckets, self._indices, strict=True):
            bucket.lr, bucket.moving = self.rates[k], self.moving[k]
        before = dict(statistics)
        statistics.update(old)
        try:
            advance(self, loss)
            return [statistics[name] for name in old]
        finally:
            statistics.update(before)

    def _packed(self, values: Sequence[Value]) -> Any:
        return list(map(float, values))

    def _run(self, tasks: list[Task]) -> list[tuple[int, Sequence[Value]]]:
        """Return sums, each with the count of shards of the buckets that it covers."""
        return [(b.shards, b.run(shape, self._packed(values))) for b, shape, values in tasks]


class TensorPasses(Passes):
    """Its scalars stay on the device. The statistics never move, so a graph can replay a step."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.device.type == "mps" else torch.float64

    def _tensor(self, value: Value) -> Tensor:
        # A copy from the host would wait for the device, which filling does not.
        if isinstance(value, Tensor) and (not value.is_cpu or self.device.type == "cpu"):
            return (value.reshape(()) if value.ndim else value).to(self.device, self.dtype)
        return torch.full((), float(value), device=self.device, dtype=self.dtype)

    scalar = _tensor

    def _homes(self, statistics: Statistics) -> Statistics:
        """Move the statistics to the device, and return them."""
        homes = {name: self._tensor(statistics[name]) for name in running(statistics)}
        statistics.update(homes)
        return homes

    def _step(self, advance: Advance, statistics: Statistics, given: list[Value], _: Any) -> None:
        homes = self._homes(statistics)
        new = self._advanced(advance, statistics, homes, list(map(self.scalar, given)))
        torch._foreach_copy_(list(homes.values()), self._packed(new).unbind())

    def _packed(self, values: Sequence[Value]) -> Any:
        return torch.stack([self._tensor(each) for each in values]) if values else []


def passes_for(device: torch.device) -> type[Passes]:
    if backends.runs_triton(device):
        from surestep.torch._runtime.triton.recording import RecordedPasses

        return RecordedPasses
    return Passes if device.type == "cpu" else TensorPasses


def _members(groups: list[Group]) -> list[Any]:
    """Return which parameters each group has, and each one's kind of gradient, if any."""
    members: list[Any] = []
    for group in groups:
        params = group["params"]
        members += id(group), *map(id, params)
        members += [p.requires_grad if (grad := p.grad) is None else grad.layout for p in params]
    return members
