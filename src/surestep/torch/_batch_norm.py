"""BatchNorm statistics for the averaged weights."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm


@torch.no_grad()
def refresh_batch_norm(model: torch.nn.Module, batches: Iterable[Any], count: int = 50) -> None:
    """Recompute BatchNorm's running statistics from the first `count` training batches.

    Call it after `optimizer.eval()`: the statistics gathered in training belong to other weights.
    A batch is the model's input, a tuple that starts with it, or a dict of its keyword arguments.
    A frozen layer keeps its statistics: one in eval mode in a training model, or one in eval mode
    whose weights need no gradient while others do. So does a layer that the model's `forward` does
    not run.
    """
    remaining = itertools.islice(batches, count)
    first = next(remaining, None)
    if first is None:
        raise ValueError("There are no batches to compute the statistics from.")
    layers = [each for each in model.modules() if isinstance(each, _BatchNorm)]
    frozen = [layer for layer in layers if _is_frozen(layer, model)]
    momenta = {layer: layer.momentum for layer in layers if layer not in frozen}
    if not momenta:
        return
    modes = {module: module.training for module in model.modules()}
    saved = {buffer: buffer.clone() for layer in momenta for buffer in layer.buffers()}
    try:
        model.train()
        for layer in frozen:
            layer.eval()
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None  # A plain mean over the batches.
        for batch in itertools.chain([first], remaining):
            _forward(model, batch)
        missed = [layer for layer in momenta if not layer.num_batches_tracked]
        saved = {buffer: saved[buffer] for layer in missed for buffer in layer.buffers()}
    finally:
        for buffer, value in saved.items():
            buffer.copy_(value)
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        for module, training in modes.items():
            module.training = training


def _is_frozen(layer: _BatchNorm, model: torch.nn.Module) -> bool:
    fixed = layer.affine and not layer.weight.requires_grad
    others_learn = any(param.requires_grad for param in model.parameters())
    return not layer.training and (model.training or (fixed and others_learn))


def _forward(model: torch.nn.Module, batch: Any) -> None:
    device = next(itertools.chain(model.parameters(), model.buffers())).device

    def moved(value: Any) -> Any:
        return value.to(device) if isinstance(value, torch.Tensor) else value

    batch = batch[0] if isinstance(batch, list | tuple) else batch
    if isinstance(batch, Mapping):
        model(**{name: moved(value) for name, value in batch.items()})
    else:
        model(moved(batch))
