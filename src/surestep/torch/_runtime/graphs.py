"""Graphs of a training step: CUDA's, which replay its kernels, and torch.compile's."""

import torch

uncompiled = torch.compiler.disable(
    reason="surestep's optimizers fuse their own step. With fullgraph=True, compile the model and "
    "the loss, and call step() outside the compiled function."
)


def capturing() -> bool:
    """Tell whether a CUDA graph will replay these kernels, on these addresses, with no Python."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
