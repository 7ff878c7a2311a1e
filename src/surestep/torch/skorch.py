"""The adapter for skorch."""

from surestep.torch._trainers.skorch import SureStepCallback

__all__ = ["SureStepCallback"]
