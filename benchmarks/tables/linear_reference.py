"""A slow solver for small linear models that no conditioning can fool. It uses none of surestep.

The columns are orthogonalized in 80 digits. In that basis HiGHS solves the linear programs, and
Newton's method the rest. Objectives are evaluated in 80 digits, on the columns as given.
"""

import decimal
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit, log_softmax, xlogy

DIGITS = decimal.Context(prec=80)
exact = np.vectorize(lambda value: decimal.Decimal(float(value)), otypes=[object])
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
CLASSES = 3


@dataclass
class Task:
    """Minimize the weighted mean loss + l1 |w|_1 + l2 |w|^2 / 2, with w >= lower."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    loss: str
    l1: float
    l2: float
    lower: np.ndarray
    fit_intercept: bool
    quantile: float = 0.8
    epsilon: float = 0.1

    @property
    def shares(self):
        return self.weights / self.weights.sum()

    def pieces(self):
        """Return the loss as a sum of scale * shape(sign * prediction - start)."""
        y, one, q, e = self.y, np.ones_like(self.y), self.quantile, self.epsilon

        if self.loss in POWERS:
            a, b = 2 - POWERS[self.loss], POWERS[self.loss] - 1
            rising = ("exp", 1 / a, a * one, 0 * one) if a else ("line", 1, one, 0 * one)
            falling = ("exp", y / b, -b * one, 0 * one) if b else ("line", y, -one, 0 * one)
            least = y**a / (a * b) if a * b else y - xlogy(y, y) if a else 1 + np.log(y)
            return [rising, falling, ("line", -least, 0 * one, -one)]

        def both(shape, up, down, dead):
            return [(shape, up, one, y + dead), (shape, down, -one, dead - y)]

        return {
            "squared_error": both("square", 0.5, 0.5, 0),
            "absolute_error": both("ramp", 1, 1, 0),
            "quantile": both("ramp", 1 - q, q, 0),
            "huber": both("huber", 1, 1, 0),
            "epsilon_insensitive": both("ramp", 1, 1, e),
            "squared_epsilon_insensitive": both("square", 1, 1, e),
            "log_loss": [("softplus", 1, -y, 0 * one)],
            "hinge": [("ramp", 1, -y, -one)],
            "squared_hinge": [("square", 1, -y, -one)],
        }[self.loss]

    def objective(self, coefficients, intercept):
        """Take floats or Decimals."""
        with decimal.localcontext(DIGITS):
            w, b = (
                part if part.dtype == object else exact(part)
                for part in (np.atleast_2d(coefficients), np.ravel(intercept))
            )
            predictions = (exact(self.X) @ w.T + b).astype(float)
        w = w.astype(float).ravel()
        if self.loss == "multinomial":
            losses = -log_softmax(predictions, axis=1)[np.arange(len(self.y)), self.y]
        else:
            losses = sum(
                scale * _shape(shape, sign * predictions[:, 0] - start, 0.0, self.epsilon)[0]
                for shape, scale, sign, start in self.pieces()
            )
        return self.shares @ losses + self.l1 * abs(w).sum() + self.l2 * w @ w / 2

    def optimum(self):
        """Return the least objective found. It is that of a real model, so never too low."""
        bounded, found = np.flatnonzero(np.isfinite(self.lower)), []
        for count in range(len(bounded) + 1):
            for held in itertools.combinations(bounded, count):
                w, b = self._solve_holding(list(held))
                if (w.astype(float) >= self.lower).all():
                    found.append(self.objective(w, b))
            if found and not count:
                break
        return min(found)

    def _solve_holding(self, held):
        """Ignore the bounds, but keep some coefficients on theirs, which must be zero."""
        n, d = self.X.shape
        free = [j for j in range(d) if j not in held]
        # With the penalty as extra rows, it is well-conditioned in the new basis too.
        hold = np.hypot(self.l1, self.l2**0.5) * np.eye(d + 1)[free]
        rows = np.c_[self.X.astype(float), np.ones(n)]
        with decimal.localcontext(DIGITS):
            order = [d] * self.fit_intercept + free
            change = np.zeros((d + 1, 0), object)
            stacked, basis = exact(np.r_[rows, n**0.5 * hold]), []
            for j in order:
                column, recipe = stacked[:, j], exact(np.eye(d + 1)[j])
                for unit, known in zip(basis, change.T, strict=True):
                    overlap = unit @ column
                    column, recipe = column - overlap * unit, recipe - overlap * known
                if (square := column @ column) > stacked[:, j] @ stacked[:, j] / 10**70:
                    basis.append(column / square.sqrt())
                    change = np.c_[change, recipe / square.sqrt()]
            if not basis:
                return exact(np.zeros(d)), exact([0])
            change = change * exact(n**0.5)
            Q, T = (exact(rows) @ change).astype(float), change[:-1].astype(float)
            count = CLASSES if self.loss == "multinomial" else 1
            if count > 1:
                T = np.kron(T, np.eye(count))
                terms = [("softmax", self.shares, np.kron(Q, np.eye(count)), np.eye(count)[self.y])]
            else:
                terms = [
                    (shape, scale * self.shares, sign[:, None] * Q, start)
                    for shape, scale, sign, start in self.pieces()
                ]
            for shape, factor in (("ramp", self.l1), ("square", (self.l2 / 2) ** 0.5)):
                if factor:
                    ones = np.ones(len(T))
                    terms += [(shape, ones, s * factor * T, 0 * ones) for s in (1, -1)]
            is_linear = all(term[0] == "ramp" for term in terms)
            point = _program(terms) if is_linear else None
            point = _newton(terms, self.epsilon) if point is None else point
            model = change @ exact(point.reshape(-1, count))
        return model[:-1].T, model[-1]


def _shape(shape, t, blur, epsilon):
    """Return a function of max(t, 0) with its kinks blurred, and two derivatives."""
    if shape == "exp":
        return [np.exp(np.minimum(t, 300))] * 3
    if shape == "line":
        return t, 1 + 0 * t, 0 * t
    if shape == "softplus":
        return np.logaddexp(0, t), expit(t), expit(t) * expit(-t)
    radius = np.hypot(t, blur) + 1e-300
    ramp = np.maximum(t, 0) + blur**2 / (radius + abs(t)) / 2
    slope, bend = ramp / radius, (blur / radius) ** 2 / radius / 2
    if shape == "ramp":
        return ramp, slope, bend
    inner = np.minimum(ramp, epsilon) if shape == "huber" else ramp
    scale = 1 if shape == "huber" else 2
    curvature = (inner == ramp) * slope**2 + inner * bend
    return scale * inner * (ramp - inner / 2), scale * inner * slope, scale * curvature


def _program(terms):
    costs, rows, starts = (np.concatenate([term[k] for term in terms]) for k in (1, 2, 3))
    width, table = rows.shape[1], sparse.hstack([rows, -sparse.eye_array(len(rows))])
    bounds = [(None, None)] * width + [(0, None)] * len(rows)
    point = linprog(np.r_[np.zeros(width), costs * len(costs)], table, starts, bounds=bounds).x
    return None if point is None else point[:width]


def _newton(terms, epsilon):
    def measure(point, blur):
        value = gradient = hessian = 0
        for shape, costs, rows, starts in terms:
            if shape == "softmax":
                logs = log_softmax((rows @ point).reshape(starts.shape), axis=1)
                table, chances = rows.reshape(*starts.shape, -1), np.exp(logs)
                centred = table - np.einsum("ik,ikj->ij", chances, table)[:, None]
                value = value - costs @ (starts * logs).sum(axis=1)
                gradient = gradient - np.einsum("i,ik,ikj->j", costs, starts, centred)
                centred = centred.reshape(rows.shape)
                hessian = hessian + centred.T * (costs[:, None] * chances).ravel() @ centred
                continue
            values, slopes, curvatures = _shape(shape, rows @ point - starts, blur, epsilon)
            value, gradient = value + costs @ values, gradient + (costs * slopes) @ rows
            hessian = hessian + rows.T * (costs * curvatures) @ rows
        return value, gradient, hessian

    point = np.zeros(terms[0][2].shape[1])
    for blur in 10.0 ** -np.arange(11):
        value, gradient, hessian = measure(point, blur)
        for _ in range(30):
            step = np.linalg.lstsq(hessian, -gradient, 1e-15)[0]
            if -gradient @ step < 1e-12 * value:
                break
            for length in 0.25 ** np.arange(20):
                if (trial := measure(point + length * step, blur))[0] < value:
                    point, (value, gradient, hessian) = point + length * step, trial
                    break
            else:
                break
    return point
