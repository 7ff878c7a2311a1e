"""The adapter for Lightning."""

from surestep.torch._trainers.lightning import SureStepCallback

__all__ = ["SureStepCallback"]
