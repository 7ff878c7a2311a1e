"""The methods that `minimize` and `solve_vi` run. Each is an immutable set of parameters."""

from surestep.methods.automatic import AutoExtragradient, AutoShift
from surestep.methods.polyak import (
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
from surestep.methods.shifted import (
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
