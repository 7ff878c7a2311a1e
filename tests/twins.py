"""surestep's own methods, written out plainly from their formulas in docs/.

A twin shares no code with the package. It branches freely, and its constants are literals.
"""

import itertools

import numpy as np
from numpy.linalg import norm


def toward(mean, sample, weight):
    return (1 - weight) * mean + weight * sample


class SureStep:
    """docs/pytorch.md, "How SureStep works". With a `shape`, the weights are a hidden matrix."""

    def __init__(
        self, y, lower_bound=None, robust=True, lr=1, weight_decay=0, max_step=1e30, shape=None
    ):
        self.bound = None if lower_bound == "auto" else lower_bound
        self.robust, self.max_step = robust, max_step
        self.lr, self.weight_decay, self.shape = lr, weight_decay, shape
        self.x = self.y = self.z = y
        self.square, self.signs = np.zeros_like(y), np.ones_like(y)
        self.t = self.outliers = self.count = self.age = 0
        self.norm = self.rms = self.usual = self.largest = self.variation = self.loss = 0.0
        self.step_size = self.metric_norm = self.lead = self.squared_weights = self.agreement = 0.0
        self.agreements, self.fast, self.slow, self.warm_up = np.zeros(2), 0.0, 0.0, 1.0

    def step(self, loss, g):
        self.t += 1
        weight = self.t ** (-2 / 3)
        u, excess, is_largest = self._clipped(g, weight)
        self.count, before = (
            max(self.count, np.count_nonzero(abs(g) + abs(self.square)), 1),
            self.count,
        )
        drift = self._drift(weight)
        self._warm_up(weight, 1 - before / self.count)
        both = norm(g) + self.norm
        self.variation = toward(self.variation, both and abs(norm(g) - self.norm) / both, weight)
        noise = (0.08**2 + self.variation**2 * (1 + self.t / 1000)) ** 0.5
        size = 0.031 / noise / (self.count + 300) ** (1 / 3)
        size += 5 * drift * (self.squared_weights / self.count) ** 0.5 / self.t
        cap = self._polyak_cap(loss, g, weight)
        self.step_size, self.norm = min(self.warm_up * size, cap, self.max_step), norm(g)

        if self.shape:
            direction = self._orthogonalized(u)
        else:
            self.square = toward(self.square, u**2, weight)
            direction = u / (self.square**0.5 + 1e-8)
            self.agreement = excess * (direction @ self.signs)
            self.signs = np.where(u < 0, -1, 1) if is_largest else self.signs
        self.metric_norm, self.lead = self.lr * u @ direction, u @ (self.z - self.y)
        self.squared_weights, step = sum(self.y[u != 0] ** 2), self.lr * self.step_size
        self.z = self.z - step * direction - min(step * self.weight_decay, 1) * self.y
        self.x = toward(self.x, self.z, 3 / (self.age + 2))
        self.y = self.x + 0.2 * (self.z - self.x)

    def _clipped(self, g, weight):
        t, length = self.t, norm(g)
        sample = self.agreement / max(self.count, 1)
        self.agreements = toward(self.agreements, np.array([sample, abs(sample)]), 2 / (t + 1))
        if not length:
            self.usual, self.largest = max(self.usual, self.rms), (1 - weight) * self.largest
            return g, 0.0, False
        if not self.rms or t == 2:
            self.rms = self.usual = min(self.rms or length, length)
        self.usual = max(self.usual, self.rms)
        counted = min(length, 3 * self.usual) if self.robust else length
        self.rms = toward(self.rms**2, counted**2, 1 / t) ** 0.5
        self.usual = self.usual if self.robust else max(self.usual, self.rms)
        level = limit = 0.3 * self.usual
        relative = length / self.rms if length < 3 * t**0.5 * self.usual else 0.0
        if relative and self.agreements[0] > 0:
            limit *= (10 * t**0.5) ** min(2 * (self.agreements[0] / self.agreements[1]) ** 2, 1)
        is_largest = relative > (1 - weight) * self.largest
        self.largest = max((1 - weight) * self.largest, relative)
        self.outliers += self.robust and length > max(limit, 3 * self.usual)
        factor = min(1, limit / length) if self.robust else 1
        return factor * g / level, max(relative - 1, 0), is_largest

    def _drift(self, weight):
        step = self.step_size
        sample = np.array([step * self.lead, 0.8 * step**2 * self.metric_norm])
        lead, diffusion = self.slow = toward(self.slow, sample, 6 / (self.age + 6))
        drift = min(-lead / diffusion, 1) if lead < 0 else 0
        self.age = self.age / (1 + 6 * weight * drift) + 1
        return drift

    def _warm_up(self, weight, new_share):
        self.fast = toward(self.fast, np.array([self.lead, self.metric_norm]), weight)
        lead, diffusion = self.fast * [1, 0.8 * self.step_size]
        if lead <= 0:
            self.warm_up = min(1.2 * self.warm_up, 1)
        elif 0.4 * diffusion < lead < 0.6 * diffusion:
            self.warm_up *= 0.98
        self.warm_up /= 1 + 49 * new_share**2

    def _polyak_cap(self, loss, g, weight):
        if self.bound is not None:
            self.loss = toward(self.loss, loss, weight)
            if loss < self.bound or (self.loss == self.bound and g.any()):
                self.bound = None
        if self.bound is None:
            return np.inf
        level = 0.3 * self.usual
        divisor = level * max(self.metric_norm or self.lr * self.count**0.5, self.fast[1])
        excess = self.loss - self.bound + level * self.lead
        return max(excess, 0) / divisor if divisor else 0.0

    def _orthogonalized(self, u):
        """Newton-Schulz acts on each singular value alone."""
        self.square = toward(self.square, u, 0.4)
        left, values, right = np.linalg.svd(self.square.reshape(self.shape), full_matrices=False)
        values = values / (norm(values) or 1)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        return 0.6 * max(self.shape) ** 0.5 * (left * values @ right).ravel()


def trust(square, error):
    return max(1 - error / square, 0) if square else 0.0


def recent(age, recency):
    return recency / (age + recency)


class Worker:
    """docs/methods.md, "The estimate"."""

    def __init__(self):
        self.shift = self.remainder = self.variance = self.patience = 0.0
        self.scale = self.record = self.latest = self.raised = self.surging = 0.0

    def learn(self, g, n, age, metric):
        shift, difference = self.shift, g - self.shift
        length = norm(metric**0.5 * difference)
        repeated = min(length, self.latest)
        if not self.scale:
            self.scale = repeated
        level = 1.1 * max(self.scale, self.raised)
        tight, loose = (min(length, each) for each in (level, max(level, 2 * self.record)))
        unit = difference / (length or 1)
        self.record = max(self.record * n / (n + 1), loose)
        self.patience = max(self.patience - 1, n * (loose - tight) / (self.record or 1))
        weight = 0 if self.surging else recent(max(age, self.patience), 1.3)
        self.remainder = toward(self.remainder, (loose - tight) * unit, weight)
        self.variance = (1 - weight) ** 2 * self.variance + (weight * (loose - tight) * unit) ** 2
        self.shift = shift + 0.2 * tight * unit
        if g.any():
            self.scale = toward(self.scale, tight, recent(age, 6))
        fastest = 2 * max(tight, norm(metric**0.5 * self.shift))
        self.surging = repeated > fastest
        if g.any():
            self.latest, self.raised = length, min(repeated, fastest)
        self.clipped = length > level
        return shift + tight * unit, tight * unit, self.remainder, self.variance, self.surging


class Pace:
    """docs/methods.md, "The step"."""

    def __init__(self, radius, low, high):
        self.radius, self.low, self.high = radius, low, high
        self.step = self.squares = self.noise = 0.0

    def update(self, square, noise, distance, tick, age, hurry=0):
        if square:
            kept = 1 - recent(age + 1, 3.8)
            self.squares, self.noise = kept * self.squares + square, kept * self.noise + noise
        self.radius = max(self.radius * (1 - 3.5 * tick), distance)
        low = self.low * self.radius / (self.squares + 8 * self.noise + 1e-300) ** 0.5
        high = self.high * self.radius / (self.squares + 1e-300) ** 0.5
        low = min(toward(low, high, hurry), self.step * (1 + (age + 1) ** -0.5))
        self.step = min(max(self.step * (1 - tick / 2), low), high)

    def extent(self, terms):
        return self.radius**0.6 * ((self.squares + 0.3 * self.noise) / (terms or 1)) ** 0.5


def default(oracles, x, prox, separable, extragradient):
    """docs/methods.md, "The defaults". Yields each iterate, recommendation and clipped share."""
    workers = [Worker() for _ in oracles]
    rngs = [np.random.default_rng([0, i]) for i in range(len(oracles))]
    long = slow = middle = fast = x = prox(x, 0)
    shared = Pace(1e-4 * norm(x) + 1e-6, 1.6, 4.5)
    own = [Pace(0, 0.54, 2) for _ in x] if separable else []
    metric, age, terms, spread, heading, scatter, steps, gradient = 1, 0, 0, 0, 0, 0, 0, 0

    for n in itertools.count():
        for skips in itertools.count(1):
            origin, probe = x, toward(x, fast, 0.6)
            if extragradient:
                origin = toward(x, slow, 1 / (age + 2))
                probe = prox(origin - 3 * steps * gradient, 3 * steps)
            draws = [oracle(probe, rng) for oracle, rng in zip(oracles, rngs, strict=True)]
            if np.isfinite(draws).all():
                break
            if skips >= 8:
                x, slow, middle, fast = (
                    toward(each, long, 0.5) for each in (x, slow, middle, fast)
                )
                steps = steps / 2
                for pace in (shared, *own):
                    pace.step, pace.radius = pace.step / 2, pace.radius / 2
        learned = (each.learn(g, n, age, metric) for each, g in zip(workers, draws, strict=True))
        columns = zip(*learned, strict=True)
        gradient, surprise, remainder, variance, surge = (np.mean(c, axis=0) for c in columns)
        variance /= len(workers)
        gradient += trust(sum(metric * remainder**2), sum(metric * variance)) * remainder
        if not shared.squares:
            shared.step = shared.radius / (norm(gradient) or 1)
        steps = metric * min(
            shared.step, 2.5 * shared.radius / (norm(metric**0.5 * surprise) or 1e-99)
        )
        x = prox(origin - steps * gradient, steps) if n else origin

        middle = toward(middle, x, recent(age, 17))
        offset = (1 - surge) * abs(middle - slow)
        long, slow = toward(long, x, recent(age, 1.2)), toward(slow, x, recent(age, 2.7))
        fast = toward(fast, x, recent(age, 25))
        spread = toward(spread, sum((x - fast) ** 2 / metric), recent(age, 25))
        doubt = 1 - trust(sum((fast - long) ** 2 / metric), 12 * spread)
        yield x, toward(fast, long, doubt**2), np.mean([worker.clipped for worker in workers])

        mapping = (origin - x) / steps
        noises = np.where(mapping, age * variance, 0)
        square, weight = sum(metric * mapping**2), recent(age, 3)
        heading, scatter = (
            toward(heading, mapping, weight),
            (1 - weight) ** 2 * scatter + weight**2 * square,
        )
        hurry = trust(sum(metric * heading**2), 4 * scatter + 16 * shared.noise / (age + 2) ** 2)
        tick, extent = 1 / (age + 12) if square else 0, shared.extent(terms)
        distance = max(norm(offset / metric**0.5), 1e-12 * norm(x / metric**0.5))
        shared.update(square, sum(metric * noises), distance, tick, age, hurry)
        for i, pace in enumerate(own):
            pace.update(mapping[i] ** 2, noises[i], offset[i], tick, age)
            pace.step = max(pace.step, shared.step)
        if own:
            metric = np.array([pace.step for pace in own]) / shared.step
        if square:
            terms = terms * (1 - recent(age + 1, 3.8)) + 1
        age = min(age * (shared.extent(terms) + 1e-300) / (extent + 1e-300) + 1, n + 1)


def batches(name):
    """Yield functions from the weights to a loss and a gradient, which stress one ingredient."""
    rng = np.random.default_rng(0)
    for k in range(150):
        noise = rng.standard_t(1.5, 3)

        def batch(y, k=k, noise=noise):
            residual = y - [3.0, -1.0, 0.5]
            loss, g = residual @ residual / 2, residual + noise
            return {
                "noisy": (g @ g / 2, g),
                "near its bound": (1e-4 * abs(noise[0]), g),
                "steady descent": (1e3 + loss, residual),
                "freak opening": (g @ g * 100.0 ** (k % 6 in (0, 3, 4)), g * 30.0 ** -min(k, 6)),
                "rare class": (g @ g, g * 0.9**k * (100 if k % 40 == 39 else 1)),
                "wild spell": (g @ g, g * (1e6 if k < 8 else 1)),
                "zeros": (loss, g * (k > 2) * (k % 7 != 0) * [1, 1e-8, k > 20]),
                "skewed": (loss, residual + abs(noise) - 2),
                "oscillation": (loss, y - 1 + [1e-3, 2e-3, -1e-3]),
                "zero loss": (0.0, g),
                "tiny weights": (loss, y + 1e-4 * noise),
                "tiny units": (1e-12 * g @ g, 1e-12 * g),
            }[name]

        yield batch


STRESSES = [
    *("noisy", "near its bound", "steady descent", "freak opening", "rare class", "wild spell"),
    *("zeros", "zero loss", "tiny weights", "tiny units", "skewed", "oscillation"),
]
