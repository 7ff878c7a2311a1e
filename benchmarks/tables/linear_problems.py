"""The real problems of the linear benchmarks, read from a folder.

The folder has `matrices/NAME.npz` (arrays X and y) or `matrices/NAME.svm.gz`, and `optima.csv`
with the columns data, columns, loss, quantile, alpha, l1_ratio and optimum.

flights      327,346 x 33             US Bureau of Transportation Statistics, in R's nycflights13
randhie      20,186 x 24              RAND Health Insurance Experiment; Cameron and Trivedi, 2005
cps1988      28,155 x 9               US Census; Bierens and Ginther, 2001
diamonds     53,940 x 23              R's ggplot2
california   20,433 x 12              Pace and Barry, 1997
ausauto      22,036 x 26              de Jong and Heller, 2008, in R's CASdatasets
spambase     4,601 x 57               Hopkins, Reeber, Forman and Suermondt; UCI
lending_club 9,857 x 114              Lending Club, in R's modeldata
australian   690 x 14                 Quinlan; UCI Statlog
a9a          32,561 x 123, sparse     Becker and Kohavi; Platt; LIBSVM collection
sms_spam     5,574 x 8,713, sparse    Almeida and Gomez Hidalgo; UCI
news20       15,935 x 62,061, sparse  Lang, 1995; LIBSVM collection
"""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from surestep.linear_model import LinearClassifier, LinearRegressor


@dataclass
class Problem:
    name: str
    X: Any
    y: np.ndarray
    loss: str
    quantile: float
    alpha: float
    l1_ratio: float
    optimum: float

    def gap(self, coefficients, intercept):
        """Return objective / optimum - 1, computed without surestep."""
        w, y, q = np.ravel(coefficients), self.y, self.quantile
        p = self.X @ w + np.ravel(intercept)[0]
        row_losses = {
            "quantile": lambda: np.maximum(q * (y - p), (q - 1) * (y - p)),
            "squared_error": lambda: (y - p) ** 2 / 2,
            "hinge": lambda: np.maximum(0, 1 - y * p),
            "log_loss": lambda: np.logaddexp(0, -y * p),
        }[self.loss]()
        penalty = self.l1_ratio * abs(w).sum() + (1 - self.l1_ratio) / 2 * w @ w
        return float((row_losses.mean() + self.alpha * penalty) / self.optimum - 1)

    def estimator(self, **options):
        options |= {"alpha": self.alpha, "l1_ratio": self.l1_ratio, "random_state": 0}
        if self.loss in ("hinge", "log_loss"):
            return LinearClassifier(self.loss, **options)
        return LinearRegressor(self.loss, quantile=self.quantile, **options)


def load_matrix(folder: Path, name: str):
    path = folder / "matrices" / f"{name}.npz"
    if path.exists():
        arrays = np.load(path)
        return arrays["X"], arrays["y"]
    X, y = load_svmlight_file(path.with_suffix(".svm.gz"), zero_based=True)
    # Several peers refuse 64-bit indices.
    parts = X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_matrix(parts, shape=X.shape), y


def load_problems(folder: Path):
    with (folder / "optima.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        X, y = load_matrix(folder, row["data"])
        words = [row["data"], row["loss"], row["quantile"]]
        if row["columns"] == "standardized":
            X = (X - X.mean(0)) / X.std(0)
            words.insert(1, "(standardized)")
        alpha, l1_ratio = float(row["alpha"]), float(row["l1_ratio"])
        if alpha:
            words.append({0: "L2", 1: "L1"}.get(l1_ratio, "elastic net"))
        name, quantile = " ".join(filter(None, words)), float(row["quantile"] or 0.5)
        yield Problem(name, X, y, row["loss"], quantile, alpha, l1_ratio, float(row["optimum"]))
