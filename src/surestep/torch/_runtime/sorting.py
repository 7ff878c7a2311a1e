"""Sorting a group's parameters into buckets, anew at each step, as anything may have changed.

On a small model or a GPU this is much of a step's time, so it works on whole columns.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from surestep.torch._runtime import backends
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.foreach import ForeachBucket
from surestep.torch._runtime.joining import Tensors
from surestep.torch._runtime.precision import EXACT, is_half
from surestep.torch._runtime.rows import Rows
from surestep.torch._runtime.state import local, state_of

Group = dict[str, Any]


class Needs(NamedTuple):
    """What an optimizer asks of its buckets."""

    buffers: Sequence[str]
    # Whether passes take the parameters' fingerprints.
    watched: bool
    label: Callable[[Group, torch.Tensor], Hashable]
    # Whether a sparse gradient moves only its `Rows`. Otherwise it is made dense.
    lazy: Callable[[Group, torch.Tensor], bool]


class Sorted(NamedTuple):
    """A bucket, and what its parameters have in common."""

    bucket: Bucket
    label: Hashable
    # Into how many parts each is split over the ranks, or 0 if they are not DTensors.
    shards: int
    # The bucket may hold just these, of one table.
    rows: Rows | None = None


def sort(optimizer: torch.optim.Optimizer, group: Group, needs: Needs) -> Iterator[Sorted]:
    """Yield the parameters that have gradients, after creating the state that they lack."""
    kinds: dict[Any, list[torch.Tensor]] = defaultdict(list)
    for param in group["params"]:
        if (grad := param.grad) is not None:
            shards = _count_shards(param) if isinstance(param, DTensor) else 0
            label = needs.label(group, param)
            kinds[label, shards, grad.layout, param.dtype, param.device].append(param)
    for (label, shards, layout, *_), params in kinds.items():
        names = (*needs.buffers, EXACT) if is_half(params[0]) else needs.buffers
        if layout is torch.sparse_coo and not shards:
            for table in [param for param in params if needs.lazy(group, param)]:
                rows = Rows(
                    table, {name: state_of(optimizer, table, names)[name] for name in names}
                )
                [bucket] = _buckets([table], {name: [t] for name, t in rows.dense.items()}, False)
                yield Sorted(bucket, label, shards, rows)
            params = [param for param in params if not needs.lazy(group, param)]
        states = [state_of(optimizer, param, names) for param in params]
        columns: dict[str, Any] = {"x": params, "g": [param.grad for param in params]}
        columns |= {name: [state[name] for state in states] for name in names}
        if shards or layout is not torch.strided:
            columns = {name: list(map(own_part, each, params)) for name, each in columns.items()}
        yield from (
            Sorted(each, label, shards) for each in _buckets(params, columns, needs.watched)
        )


def own_part(tensor: Any, param: torch.Tensor) -> torch.Tensor:
    """Return, dense, the values that go with this rank's part of the parameter."""
    if isinstance(param, DTensor) and tensor.placements != param.placements:
        tensor = tensor.redistribute(placements=param.placements)
    return local(tensor).to_dense()


def _buckets(params: Tensors, columns: dict[str, Tensors], watched: bool) -> Iterator[Bucket]:
    """Yield a bucket of the parameters that a compiled loop can run, and one of the rest."""
    if not params:
        return
    compiled = backends.compiled_bucket(columns["x"][0].device, params[0].dtype)
    if compiled is ForeachBucket or backends.addressable(*columns.values()):
        yield compiled(params, columns, watched)
        return
    places: dict[type[Bucket], list[int]] = defaultdict(list)
    for k, tensors in enumerate(zip(*columns.values(), strict=True)):
        places[compiled if backends.addressable(*zip(tensors)) else ForeachBucket].append(k)
    for kind, own in places.items():
        chosen: dict[str, Tensors] = {name: [c[k] for k in own] for name, c in columns.items()}
        yield kind([params[k] for k in own], chosen, watched)


def _count_shards(param: DTensor) -> int:
    sizes = zip(param.device_mesh.shape, param.placements, strict=True)
    return math.prod(size for size, placement in sizes if not placement.is_replicate())
