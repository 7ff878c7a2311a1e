"""Optax transformations. They need the `jax` extra."""

from surestep.optax._accumulation import accumulate
from surestep.optax._clipping import shifted_clipping
from surestep.optax._evaluation import eval_params
from surestep.optax._polyak import ima_sps_safe, sps_max, sps_safe
from surestep.optax._shifted import (
    prox_clipped_seg_shift,
    prox_clipped_sgd_shift,
    prox_clipped_sstm_shift,
)
from surestep.optax._sure_step import sure_step
from surestep.optax._upgrade import in_first_format, upgraded

__all__ = [
    "accumulate",
    "eval_params",
    "ima_sps_safe",
    "in_first_format",
    "prox_clipped_seg_shift",
    "prox_clipped_sgd_shift",
    "prox_clipped_sstm_shift",
    "shifted_clipping",
    "sps_max",
    "sps_safe",
    "sure_step",
    "upgraded",
]
