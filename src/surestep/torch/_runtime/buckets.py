"""The parameters that have gradients in one step, sorted by how updates can run over them."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from surestep._core import Value
from surestep._rules.updates import Update
from surestep.torch._runtime import backends
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.fingerprints import Known, changed
from surestep.torch._runtime.foreach import ForeachBucket
from surestep.torch._runtime.precision import EXACT, is_half, working_dtype
from surestep.torch._runtime.rows import Rows
from surestep.torch._runtime.state import local, state_of
from surestep.torch._runtime.tracing import coefficients_of, formula_of

Group = dict[str, Any]


class Cohort(NamedTuple):
    """Those parameters of a group to which the optimizer gave one label. They share an update."""

    group: Group
    # The group's, as a float, or as a scalar on the device.
    lr: Value
    label: Hashable


class Needs(NamedTuple):
    """What an optimizer asks of its buckets."""

    buffers: Sequence[str]
    # Whether passes take the parameters' fingerprints.
    watched: bool
    label: Callable[[Group, torch.Tensor], Hashable]
    # Whether a sparse gradient moves only its `Rows`. Otherwise it is made dense.
    lazy: Callable[[Group, torch.Tensor], bool]


class _Kind(NamedTuple):
    """What the parameters in a bucket have in common, besides their group."""

    label: Hashable
    device: torch.device
    dtype: torch.dtype
    addressable: bool
    shards: int
    lazy: bool


class _Member(NamedTuple):
    cohort: Cohort
    bucket: Bucket
    shards: int
    tables: list[Rows]


class Buckets:
    """Creates the state that is missing. Sums come as `scalars`, and so may coefficients."""

    def __init__(self, optimizer: torch.optim.Optimizer, needs: Needs, idle: torch.device) -> None:
        """The scalars go on the first device other than the CPU; with no gradients, on `idle`."""
        self.sharded = self.edited = False
        groups = optimizer.param_groups
        kinds = [self._sorted(optimizer, group, needs) for group in groups]
        devices = [kind.device for each in kinds for kind in each] or [idle]
        device = next((each for each in devices if each.type != "cpu"), devices[0])
        self.scalars = backends.scalars_for(device)
        self.rates = [self._rate(group["lr"]) for group in groups]
        self._members = [
            _member(Cohort(group, lr, kind.label), kind, entries, needs)
            for group, lr, each in zip(groups, self.rates, kinds, strict=True)
            for kind, entries in each.items()
        ]

    @property
    def fitting(self) -> Value:
        """Whether any group's lr is not 0."""
        return functools.reduce(operator.or_, (lr != 0 for lr in self.rates))

    def run(self, update_of: Callable[[Cohort], Update | None], ok: Value = True) -> list[Value]:
        """Run each cohort's update, if it has one. Unless `ok`, no tensor changes.

        Returns two sums, whose means over ranks are the model's.
        """
        return self._run([(each, update_of(each.cohort), ok) for each in self._members])

    def move(self, update: Update, ok: Value) -> None:
        """Run an update that no step scales, on the groups whose lr is not 0."""
        self._run([(each, update, ok & (each.cohort.lr != 0)) for each in self._members])

    def supply(
        self, name: str, value_of: Callable[[Cohort, torch.Tensor], torch.Tensor | None]
    ) -> None:
        """Let this step's updates read a tensor for each parameter, as a buffer of this name.

        It has the parameter's shape and sharding. All of a cohort may have None instead.
        """
        for cohort, bucket, _, tables in self._members:
            values = [value_of(cohort, param) for param in bucket.params]
            if all(value is None for value in values):
                continue
            if tables:
                raise ValueError(f"A sparse gradient cannot have a {name}.")
            parts = zip(values, bucket.params, bucket.columns["x"], strict=True)
            bucket.columns[name] = [_laid_out(_dense(each, param), x) for each, param, x in parts]

    def restart_edited(self, known: Known) -> None:
        """Restart the parameters whose fingerprints in the last pass were not the known ones."""
        for _, bucket, _, tables in self._members:
            if not tables:
                bucket.restart(bucket.exchange(known))
            for rows in tables:
                if rows.table not in known:
                    changed(known, rows.table, rows.table)

    def remember(self, known: Known) -> None:
        """Store the fingerprints that the last pass left."""
        for each in self._members:
            if not each.tables:
                each.bucket.exchange(known)

    def restart(self, group: Group, wanted: torch.Tensor) -> None:
        """Restart a group's parameters, if a scalar on the device says so."""
        for cohort, bucket, *_ in self._members:
            if cohort.group is group:
                bucket.restart(wanted.expand(len(bucket.params)))

    def _run(self, passes: list[tuple[_Member, Update | None, Value]]) -> list[Value]:
        wanted = [each for each in passes if each[1] is not None and each[2] is not False]
        totals = [0.0, 0.0]
        # All buckets' coefficients are computed at once: under Triton, by one kernel.
        lists = [[ok, *coefficients_of(update)] for _, update, ok in wanted]
        values = self.scalars.pack([value for each in lists for value in each]) if lists else []
        spans = pairwise(accumulate(map(len, lists), initial=0))
        for (member, update, _), (start, stop) in zip(wanted, spans, strict=True):
            for k, part in enumerate(member.bucket.run(update, values[start:stop])):
                totals[k] = totals[k] + member.shards * self.scalars.of(part)
            if member.tables and formula_of(update).writes:
                for rows in member.tables:
                    rows.put_back()
        return list(map(self.scalars.of, totals))

    def _rate(self, lr: Value) -> Value:
        return self.scalars.of(lr) if isinstance(lr, torch.Tensor) else float(lr)

    def _sorted(
        self, optimizer: torch.optim.Optimizer, group: Group, needs: Needs
    ) -> dict[_Kind, list[tuple[Any, ...]]]:
        """Return each kind's entries: a parameter, its `Rows` if any, x, g and the buffers."""
        kinds: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)
        for param in group["params"]:
            if (g := param.grad) is None:
                continue
            label, names = needs.label(group, param), _names(needs, is_half(param))
            x, state, shards, rows = param, state_of(optimizer, param, names), 1, None
            if isinstance(param, DTensor):
                self.sharded, shards = True, _count_shards(param)
                x, g = local(param), _dense(g, param)
                state = {name: local(state[name]) for name in names}
            elif g.is_sparse and needs.lazy(group, param):
                rows = Rows(param, g, {name: state[name] for name in names})
                x, g, state = rows.x, rows.g, rows.state
            elif g.layout is not torch.strided:
                g = g.to_dense()
            buffers = [state[name] for name in names]
            fits = backends.addressable(x, g, buffers)
            entries = kinds[label, x.device, x.dtype, fits, shards, rows is not None]
            if not entries:
                self.edited = self.edited or (g if rows is None else param.grad)._version > 0
            entries.append((param, rows, x, g, *buffers))
        return {_Kind(*kind): entries for kind, entries in kinds.items()}


def _member(cohort: Cohort, kind: _Kind, entries: list[tuple[Any, ...]], needs: Needs) -> _Member:
    params, tables, *columns = zip(*entries, strict=True)
    names = "x", "g", *_names(needs, is_half(params[0]))
    make = backends.compiled_bucket(kind.device, kind.dtype) if kind.addressable else ForeachBucket
    bucket = make(params, dict(zip(names, columns, strict=True)), needs.watched and not kind.lazy)
    return _Member(cohort, bucket, kind.shards, list(tables) if kind.lazy else [])


def _names(needs: Needs, half: bool) -> Sequence[str]:
    return (*needs.buffers, EXACT) if half else needs.buffers


def _count_shards(param: DTensor) -> int:
    sizes = zip(param.device_mesh.shape, param.placements, strict=True)
    return math.prod(size for size, placement in sizes if not placement.is_replicate())


def _dense(tensor: Any, param: torch.Tensor) -> torch.Tensor:
    """Return the values that go with this rank's part of the parameter."""
    if isinstance(tensor, DTensor) and isinstance(param, DTensor):
        if tensor.placements != param.placements:
            tensor = tensor.redistribute(placements=param.placements)
        tensor = tensor.to_local()
    return tensor.to_dense()


def _laid_out(value: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Return the value as a buffer of x would hold it."""
    if value.shape != x.shape:
        raise ValueError(f"Shape {tuple(value.shape)} does not fit {tuple(x.shape)}.")
    if backends.addressable(x, x, [value]) and not value.is_neg():
        return value
    return torch.empty_like(x, dtype=working_dtype(x)).copy_(value)
