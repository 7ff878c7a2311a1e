"""PyTorch optimizers. They need the `torch` extra."""

from surestep.torch.batch_norm import refresh_batch_norm
from surestep.torch.default import SureStep
from surestep.torch.hook import ShiftedClipping
from surestep.torch.polyak import IMASPSSafe, SPSMax, SPSSafe
from surestep.torch.shifted import ProxClippedSEGShift, ProxClippedSGDShift, ProxClippedSSTMShift

__all__ = [
    "IMASPSSafe",
    "ProxClippedSEGShift",
    "ProxClippedSGDShift",
    "ProxClippedSSTMShift",
    "SPSMax",
    "SPSSafe",
    "ShiftedClipping",
    "SureStep",
    "refresh_batch_norm",
]
