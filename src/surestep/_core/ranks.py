"""The processes that work on one problem, over torch.distributed.

A lone process needs no PyTorch, so this module imports it only for a group.
"""

import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from surestep._core.types import Value

Item = TypeVar("Item")

_SLOT_BYTES = 256


class LostRankError(RuntimeError):
    """Another process has died, or has not answered within the group's timeout."""


class _Failure(NamedTuple):
    """What a rank that has failed sends in place of its next item."""

    error: Exception


@contextmanager
def _exchange() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo has no type of its own for this.
        raise LostRankError(f"Another rank has died or stopped answering: {error}") from error


class Ranks:
    """A process group, or without one this process alone. All ranks must make the same calls.

    `device` is where this rank's model is, if it has one.
    """

    def __init__(self, group: Any = None, device: Any = None) -> None:
        self.group, self.device = group, device
        self.index: int = 0 if group is None else group.rank()
        self.count: int = 1 if group is None else group.size()
        self._shared_error: Exception | None = None

    @classmethod
    def of(cls, group: Any, device: Any = None) -> Self:
        """Take None for the default group, if there is one, and False for this process alone."""
        if group is None:
            dist = sys.modules.get("torch.distributed")
            group = dist and dist.is_available() and dist.is_initialized() and dist.group.WORLD
        return cls(group or None, device)

    def sum(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return the sum of the ranks' arrays, the same to the last bit on all."""
        if self.count == 1:
            return array
        import torch

        return self._summed(torch.tensor(array)).numpy(force=True)

    def mean_scalars(self, values: Sequence[Value]) -> list[Value]:
        """Return the means of floats, or of tensors without reading them back."""
        if self.count == 1:
            return list(values)
        if isinstance(values[0], float):
            return (self.sum(np.array(values)) / self.count).tolist()
        import torch

        packed = torch.stack([torch.zeros_like(values[0]) + value for value in values])
        return list((self._summed(packed) / self.count).unbind())

    def totals(self, *values: Any) -> Sequence[Any]:
        """Return the sum of each float or array of floats, all in one round."""
        if self.count == 1:
            return values
        with _exchange():
            packed = self.sum(np.concatenate([np.ravel(each) for each in values], dtype=float))
        parts = np.split(packed, np.cumsum([np.size(each) for each in values[:-1]], dtype=int))
        return [
            part.reshape(np.shape(each)) if np.ndim(each) else part.item()
            for part, each in zip(parts, values, strict=True)
        ]

    def total(self, value: Item) -> Item:
        """Return the sum of one float or array of floats."""
        return self.totals(value)[0]

    def once(self, value: Any) -> Any:
        """Return this rank's part of a term that all hold, so that a total counts it once."""
        return value if self.index == 0 else np.zeros_like(value)[()]

    def first(self, value: Item) -> Item:
        """Return rank 0's floats. Other processors round otherwise, and might then branch apart."""
        return self.total(self.once(value))

    def gather(self, item: Item) -> list[Item]:
        """Return every rank's item, in their order. Items are pickled."""
        if self.count == 1:
            return [item]
        with _exchange():
            items = self._gathered(item)
        items[self.index] = item  # An error's copy has lost its traceback.
        for index, each in enumerate(items):
            if isinstance(each, _Failure):
                self._shared_error = each.error
                self._shared_error.add_note(f"Raised on rank {index}.")
                raise self._shared_error
        return items

    def tally(self, value: Any) -> Any:
        """Return the sum of the gathered counts or arrays. Unlike `total`, it suits `together`."""
        return sum(self.gather(value))

    def join(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return the gathered arrays end to end. An empty one has no say in the type."""
        parts = [part for part in self.gather(array) if len(part)] or [array]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def span(self, length: int) -> tuple[int, int]:
        """Return where this rank's items start if all are laid end to end, and where all end."""
        lengths = self.gather(length)
        return sum(lengths[: self.index]), sum(lengths)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Raise on all ranks the first error that any meets in the block, so that none waits.

        The error arrives as the answer to the others' next `gather`. So the block may communicate
        only by that, and by `tally`, `join` and `span`.
        """
        try:
            yield
        except Exception as error:
            if error is not self._shared_error and not isinstance(error, LostRankError):
                self.gather(_Failure(error))
            raise
        self.gather(None)

    def _gathered(self, item: Any) -> list[Any]:
        # Most items are counts, which one all-reduce brings in a third of the general way's time.
        slots, content = np.zeros((self.count, _SLOT_BYTES), np.uint8), pickle.dumps(item)
        if len(content) <= _SLOT_BYTES:
            slots[self.index, : len(content)] = list(content)
        slots = self.sum(slots)
        if slots.any(axis=1).all():
            return [pickle.loads(slot.tobytes()) for slot in slots]
        import torch
        import torch.distributed as dist

        # `all_gather_object` would use the current GPU, which may be every rank's.
        longest = self.sum(np.eye(self.count, dtype=np.int64)[self.index] * len(content)).max()
        own = torch.frombuffer(bytearray(content.ljust(longest, b"\0")), dtype=torch.uint8)
        own = own.to(self.device_for(own.device))
        parts = [torch.empty_like(own) for _ in range(self.count)]
        dist.all_gather(parts, own, group=self.group)
        return [pickle.loads(part.numpy(force=True).tobytes()) for part in parts]

    def device_for(self, source: Any) -> Any:
        """Return the device on which the group can exchange a tensor that is now on `source`."""
        import torch

        # The backend's name does not tell: a GPU host's default is "undefined", and has no CPU.
        served = [each.type for each in self.group._device_types]
        for device in (source, torch.device("cpu"), self.device, self.group.bound_device_id):
            if device is not None and device.type in served:
                return device
        module = torch.get_device_module(served[0])
        if module.is_initialized():
            return torch.device(served[0], module.current_device())
        # Nothing has chosen a GPU. This is the guess that PyTorch's own barrier makes.
        return torch.device(served[0], torch.distributed.get_rank() % max(module.device_count(), 1))

    def _summed(self, tensor: Any) -> Any:
        import torch.distributed as dist

        sent = tensor.to(self.device_for(tensor.device))
        dist.all_reduce(sent, group=self.group)
        return sent.to(tensor.device)
