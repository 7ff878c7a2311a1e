"""The adapter for the Hugging Face Trainer."""

from surestep.torch._trainers.transformers import adapt

__all__ = ["adapt"]
