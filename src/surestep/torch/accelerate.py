"""The adapter for accelerate."""

from surestep.torch._trainers.accelerate import adapt

__all__ = ["adapt"]
