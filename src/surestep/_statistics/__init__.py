"""What a fit's estimates are worth: covariance, tests, effects, scores and intervals."""

from surestep._statistics.calibration import calibrate
from surestep._statistics.estimate import Estimate, WaldTest
from surestep._statistics.evaluation import Evaluation, evaluate
from surestep._statistics.inference import infer
from surestep._statistics.intervals import Calibration, Interval
from surestep._statistics.record import INTERCEPT, Inference, Layout
from surestep._statistics.responses import class_scores, log_chances, responses
from surestep._statistics.scores import Scores, score, smearing

__all__ = [
    "INTERCEPT",
    "Calibration",
    "Estimate",
    "Evaluation",
    "Inference",
    "Interval",
    "Layout",
    "Scores",
    "WaldTest",
    "calibrate",
    "class_scores",
    "evaluate",
    "infer",
    "log_chances",
    "responses",
    "score",
    "smearing",
]
