"""Sorting the parameters of a step into buckets, each of which one kernel can run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from surestep._core import Value
from surestep.torch._runtime import backends
from surestep.torch._runtime.addressing import Columns, addressable
from surestep.torch._runtime.portable import PortableBackend, Scratch
from surestep.torch._runtime.rows import Rows
from surestep.torch._runtime.state import (
    Group,
    State,
    buffers_for,
    is_distributed,
    local,
    shard_count,
    state_of,
    working_dtype,
)
from surestep.torch._runtime.tracing import Shape, formula_of

# The label of parameters that have no gradient at this step, but whose state must keep time.
IDLE = "idle"


class Needs(NamedTuple):
    """What an optimizer asks of its buckets."""

    buffers: Sequence[str]
    # Parameters of one group share an update if they have the same label.
    label: Callable[[Group, Tensor], Hashable]
    # Whether a sparse gradient moves only its `Rows`. Otherwise it is made dense.
    moves_rows: Callable[[Group, Tensor], bool]
    # Whether a parameter with no gradient goes into an `IDLE` bucket. Otherwise it is left out.
    idles: Callable[[Tensor], bool]


class Bucket:
    """Parameters of one group, label, type and device. It has `columns` only during a step."""

    backend: Any
    # The group's, as the step's kind of scalar. `moving` is whether `lr` is not 0.
    lr: Value
    moving: Value

    def __init__(self, group: Group, label: Hashable, params: list[Tensor], shards: int) -> None:
        self.group, self.label, self.params = group, label, params
        # Into how many parts each is split over the ranks, or 0 if they are not DTensors.
        self.shards = shards
        self.columns: Columns = {}
        self.rows: Rows | None = None

    def gather(self, states: Mapping[Tensor, State], buffers: Sequence[str]) -> Columns:
        """Return this rank's parts of the gradients ("g"), the parameters ("x") and the buffers."""
        params, names = self.params, buffers_for(self.params[0], buffers)
        # An idle bucket's update reads no gradient, so its parameters can stand in for them.
        g = params if self.label == IDLE else [param.grad for param in params]
        columns: dict[str, Any] = {"g": g, "x": params}
        if names:
            own = list(map(states.__getitem__, params))
            columns |= {name: [state[name] for state in own] for name in names}
        if self.shards or columns["g"][0].layout is not torch.strided:
            return {name: list(map(_own_part, each, params)) for name, each in columns.items()}
        return columns

    def add(self, name: str, values: Sequence[Tensor]) -> None:
        """Let this step's updates read a tensor for each parameter, as a buffer of this name."""
        self.columns[name] = list(
            map(_laid_out, map(_own_part, values, self.params), self.columns["x"])
        )
        self.backend.add(name, self.columns[name])

    def run(self, shape: Shape, values: Any) -> Sequence[Value]:
        """Run an update, and return its sums. `values` has `ok` and then the coefficients."""
        sums = self.backend.run(shape, values, self.columns)
        self.after(shape)
        return sums

    def after(self, shape: Shape) -> None:
        writes = formula_of(shape, self.backend.dtype).writes
        if "x" in writes:
            torch.autograd.graph.increment_version(self.columns["x"])
        if writes and self.rows is not None:
            self.rows.put_back()


def sort(optimizer: torch.optim.Optimizer, needs: Needs) -> Iterator[Bucket]:
    """Yield buckets that are ready for a step, after creating the state that they lack."""
    scratch: Scratch = {}
    for group in optimizer.param_groups:
        kinds: dict[Any, list[Tensor]] = defaultdict(list)
        for param in group["params"]:
            if param.grad is not None:
                label, layout = needs.label(group, param), param.grad.layout
            elif needs.idles(param):
                label, layout = IDLE, param.layout
            else:
                continue
            shards, state = shard_count(param), state_of(optimizer, param, needs.buffers)
            if layout is torch.sparse_coo and not shards and needs.moves_rows(group, param):
                bucket = Bucket(group, label, [param], shards)
                names = buffers_for(param, needs.buffers)
                bucket.rows = Rows(param, {name: state[name] for name in names})
                bucket.columns = {name: [each] for name, each in bucket.rows.dense.items()}
                yield from _with_backends(bucket, scratch)
            else:
                kinds[label, shards, layout, param.dtype, param.device].append(param)
        for (label, shards, *_), params in kinds.items():
            bucket = Bucket(group, label, params, shards)
            bucket.columns = bucket.gather(optimizer.state, needs.buffers)
            yield from _with_backends(bucket, scratch)


def _with_backends(whole: Bucket, scratch: Scratch) -> Iterator[Bucket]:
    """Yield the part that a compiled backend can run, and the rest."""
    compiled = backends.compiled_backend(whole.columns["x"][0].device, whole.params[0].dtype)
    places = defaultdict(list)
    for k, tensors in enumerate(zip(*whole.columns.values(), strict=True)):
        places[compiled is not None and addressable(*tensors)].append(k)
    for fast, own in places.items():
        part = Bucket(whole.group, whole.label, [whole.params[k] for k in own], whole.shards)
        part.columns = {name: [each[k] for k in own] for name, each in whole.columns.items()}
        part.backend = compiled(part.columns) if fast else PortableBackend(part.columns, scratch)
        part.backend.accepts(part.columns)
        part.rows = whole.rows
        yield part


def _own_part(tensor: Any, param: Any) -> Tensor:
    """Return, dense, the values that go with this rank's part of the parameter."""
    if is_distributed(param) and tensor.placements != param.placements:
        tensor = tensor.redistribute(placements=param.placements)
    return local(tensor).to_dense()


def _laid_out(value: Tensor, x: Tensor) -> Tensor:
    """Return the value as a buffer of x would hold it."""
    if addressable(x, x, value):
        return value
    return torch.empty_like(x, dtype=working_dtype(x.dtype)).copy_(value)
