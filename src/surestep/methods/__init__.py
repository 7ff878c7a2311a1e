"""The methods that `minimize` and `solve_vi` run. Each is an immutable set of parameters."""

from surestep._core import keep_old_modules
from surestep.methods._automatic import AutoExtragradient, AutoShift
from surestep.methods._polyak import (
    IMA,
    IMASPS,
    SPS,
    ClippedSPSSafe,
    IMASPSSafe,
    SPSMax,
    SPSSafe,
    SPSStar,
    Subgradient,
)
from surestep.methods._protocol import Method
from surestep.methods._shifted import (
    ProxClippedSEGShift,
    ProxClippedSGD,
    ProxClippedSGDAShift,
    ProxClippedSGDShift,
    ProxClippedSGDStar,
    ProxClippedSSTMShift,
    ProxSGD,
)

__all__ = [
    "IMA",
    "IMASPS",
    "SPS",
    "AutoExtragradient",
    "AutoShift",
    "ClippedSPSSafe",
    "IMASPSSafe",
    "Method",
    "ProxClippedSEGShift",
    "ProxClippedSGD",
    "ProxClippedSGDAShift",
    "ProxClippedSGDShift",
    "ProxClippedSGDStar",
    "ProxClippedSSTMShift",
    "ProxSGD",
    "SPSMax",
    "SPSSafe",
    "SPSStar",
    "Subgradient",
]

keep_old_modules(__name__, "automatic polyak shifted")
