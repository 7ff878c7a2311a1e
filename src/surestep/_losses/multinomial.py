"""The multinomial logistic loss."""

import numpy as np

from surestep._core import Array

_LEAST_CHANCE = 1e-300


class Multinomial:
    """-log softmax(scores)[class]. Its slopes are the classes' chances, less 1 for the right one.

    Unlike a `Loss`, it takes several predictions for each row: arrays have a last axis over the
    classes, along which a target is 1 for its class and 0 for the others.
    """

    name = "multinomial"
    classifies = True
    has_kinks = resists_outliers = log_link = logit_link = False

    def value(self, prediction: Array, target: Array) -> Array:
        leads = prediction - (target * prediction).sum(axis=-1, keepdims=True)
        top = leads.max(axis=-1)
        # The right class is left out of the sum, so that a tiny loss keeps its digits.
        wrong = ((1 - target) * np.exp(leads - top[..., None])).sum(axis=-1)
        return top + np.log1p(wrong + np.expm1(-top))

    def chances(self, prediction: Array) -> Array:
        odds = np.exp(prediction - prediction.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def slope(self, prediction: Array, target: Array) -> Array:
        return self.nearest_slope(self.chances(prediction), target)

    def tangent(self, prediction: Array, target: Array, slope: Array) -> Array:
        wrong = np.log(np.maximum(slope, _LEAST_CHANCE))
        logarithms = np.where(target, np.log1p(np.maximum(slope, 1e-16 - 1)), wrong)
        return (slope * prediction - (slope + target) * logarithms).sum(axis=-1)

    def nearest_slope(self, shift: Array, target: Array) -> Array:
        """Return a slope that the loss can have, which is the shift itself if that is one."""
        wrong = (1 - target) * np.maximum(shift, 0.0)
        total = wrong.sum(axis=-1, keepdims=True)
        return (wrong - target * total) / np.maximum(total, 1.0)
