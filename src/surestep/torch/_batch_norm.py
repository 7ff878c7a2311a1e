"""BatchNorm statistics for the averaged weights."""

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.swa_utils import update_bn


def refresh_batch_norm(model: torch.nn.Module, batches: Iterable[Any], count: int = 50) -> None:
    """Recompute BatchNorm's running statistics from the first `count` training batches.

    Call it after `optimizer.eval()`: the statistics gathered in training belong to other weights.
    A batch is the model's input, or a tuple that starts with it.
    """
    remaining = itertools.islice(batches, count)
    first = next(remaining, None)
    if first is None:
        raise ValueError("There are no batches to compute the statistics from.")
    update_bn(itertools.chain([first], remaining), model, next(model.parameters()).device)
