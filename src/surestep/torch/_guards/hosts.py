"""Noticing a trainer that runs without its adapter, which nothing else would show."""

import traceback
import warnings

_LIGHTNING = "Add surestep.torch.lightning.SureStepCallback() to the Trainer's callbacks."
# The module that runs each trainer's loop, and what to do.
_REMEDIES = {
    "lightning.pytorch.loops.fit_loop": _LIGHTNING,
    "pytorch_lightning.loops.fit_loop": f"Import lightning in its place. {_LIGHTNING}",
    "transformers.trainer": "Call surestep.torch.transformers.adapt(trainer).",
    "skorch.net": "Add surestep.torch.skorch.SureStepCallback() to the net's callbacks.",
}


def warn_of_a_bare_trainer() -> None:
    for frame, _ in traceback.walk_stack(None):
        if remedy := _REMEDIES.get(frame.f_globals.get("__name__", "")):
            warnings.warn(
                "Without its adapter, this trainer may pass the wrong loss, and validate or save "
                f"weights that are not the averaged ones. {remedy}",
                RuntimeWarning,
                stacklevel=2,
            )
            return
