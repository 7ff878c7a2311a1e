"""PyTorch optimizers. They need the `torch` extra."""

from surestep._core import keep_old_modules
from surestep.torch._batch_norm import refresh_batch_norm
from surestep.torch._guards.edits import Edits as _Edits
from surestep.torch._hook import ShiftedClipping
from surestep.torch._optimizers.polyak import IMASPSSafe, SPSMax, SPSSafe
from surestep.torch._optimizers.shifted import (
    ProxClippedSEGShift,
    ProxClippedSGDShift,
    ProxClippedSSTMShift,
)
from surestep.torch._optimizers.sure_step import SureStep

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

keep_old_modules(__name__, "default edits polyak shifted", _Edits)
