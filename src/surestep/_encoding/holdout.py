"""Which rows to keep out of a fit."""

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from surestep._core import InputError, Mask, Ranks, counted
from surestep._encoding.target import Target


def training_rows(target: Target, holdout: float, seed: int, ranks: Ranks) -> Mask:
    """Which of this rank's rows to fit. All draw the whole split, so shards do not change it."""
    own = len(target.values)
    if not holdout:
        return np.ones(own, dtype=bool)
    start, count = ranks.span(own)
    classes = ranks.join(target.values.astype(np.int16)) if target.classes else None
    return _draw_split(count, classes, holdout, seed)[start : start + own].copy()


def _draw_split(count: int, classes: NDArray[np.int16] | None, holdout: float, seed: int) -> Mask:
    """Each class keeps its share, and at least one row."""
    training, rows = np.ones(count, dtype=bool), np.arange(count)
    if classes is not None:
        rows = rows[np.bincount(classes)[classes] > 1]
    too_few = InputError(f"{counted(len(training), 'row')} cannot be split by --holdout {holdout}")
    try:
        strata = None if classes is None else classes[rows]
        _, held_out = train_test_split(rows, test_size=holdout, random_state=seed, stratify=strata)
    except ValueError as error:
        raise too_few from error
    training[held_out] = False
    loses_class = classes is not None and len(np.unique(classes[training])) <= classes.max()
    if loses_class or min(len(held_out), training.sum()) < 2:
        raise too_few
    return training
