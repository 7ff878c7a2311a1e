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
        self.outliers = self.count = 0
        self._restart()

    def _restart(self):
        self.z, self.t, self.age, self.warm_up, self.gain = self.x, 0, 0, 0.0, 1.0
        self.norm = self.rms = self.usual = self.largest = self.variation = self.loss = 0.0
        self.step_size = self.metric_norm = self.lead = self.squared_weights = self.agreement = 0.0
        self.agreements, self.means, self.mean_metric_norm = np.zeros(2), 0.0, 0.0

    def step(self, loss, g):
        before = self.count
        self.count = max(before, np.count_nonzero(g), np.count_nonzero(self.square), 1)
        if self.count > 1.1 * before:
            self._restart()
        self.t += 1
        weight, momentum = self.t ** (-2 / 3), 1 - self._z_share()
        u, excess, is_largest = self._clipped(g, weight)
        drift = self._adapt(weight)
        both = norm(g) + self.norm
        self.variation = toward(self.variation, both and abs(norm(g) - self.norm) / both, weight)
        noise = (0.08**2 + self.variation**2 * (1 + self.t / 300)) ** 0.5
        size = 0.031 / noise / (self.count + 300) ** (1 / 3)
        size += 5 * drift**2 * (self.squared_weights / self.count) ** 0.5 / self.t
        cap = self._polyak_cap(loss, g, weight, momentum)
        size *= self.warm_up * self.gain
        self.step_size, self.norm = min(size, cap, self.max_step), norm(g)

        if self.shape:
            direction = self._orthogonalized(u)
        else:
            self.square = toward(self.square, u**2, weight)
            direction = u / (self.square**0.5 + 1e-8)
            self.agreement = excess * (direction @ self.signs)
            self.signs = np.where(u < 0, -1, 1) if is_largest else self.signs
        self.metric_norm, self.lead = self.lr * u @ direction, u @ (self.z - self.x)
        self.squared_weights, step = sum(self.y[u != 0] ** 2), self.lr * self.step_size
        self.z = self.z - step * direction - min(step * self.weight_decay, 1) * self.y
        self.x = toward(self.x, self.z, 3 / (self.age + 2))
        self.y = self.x + self._z_share() * (self.z - self.x)

    def _z_share(self):
        return min(max(0.2 * self.gain**2, self.variation / 2), 0.2)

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
            limit *= (10 * t**0.5) ** min(1.7 * self.agreements[0] / self.agreements[1], 1) ** 4
        is_largest = relative > (1 - weight) * self.largest
        self.largest = max((1 - weight) * self.largest, relative)
        self.outliers += self.robust and length > max(limit, 3 * self.usual)
        factor = min(1, limit / length) if self.robust else 1
        return factor * g / level, max(relative - 1, 0), is_largest

    def _adapt(self, weight):
        step = self.step_size
        sample = np.array([step * self.lead, step**2 * self.metric_norm])
        lead, diffusion = self.means = toward(self.means, sample, 6 / (self.age + 6))
        drift = min(-lead / diffusion, 1) if lead < 0 else 0
        self.age = self.age / (1 + 6 * weight * drift) + 1
        if lead <= 0:
            self.warm_up = min((1.1 + drift**2) * self.warm_up, 1) or 0.02
            self.gain = min((1.1 + drift**2) * self.gain, 1)
        elif lead > 0.4 * diffusion and step > 1e-5 * (self.squared_weights / self.count) ** 0.5:
            self.gain = max((1 - weight / 2) * self.gain, 1e-8)
        return drift

    def _polyak_cap(self, loss, g, weight, momentum):
        if self.bound is not None:
            self.loss = toward(self.loss, loss, weight)
            if loss < self.bound or (self.loss == self.bound and g.any()):
                self.bound = None
        if self.bound is None:
            return np.inf
        level = 0.3 * self.usual
        self.mean_metric_norm = toward(self.mean_metric_norm, self.metric_norm, weight)
        divisor = level * max(self.metric_norm or self.lr * self.count**0.5, self.mean_metric_norm)
        excess = self.loss - self.bound + level * momentum * self.lead
        return max(excess, 0) / divisor if divisor else 0.0

    def _orthogonalized(self, u):
        """Newton-Schulz acts on each singular value alone."""
        self.square = toward(self.square, u, 0.4)
        left, values, right = np.linalg.svd(self.square.reshape(self.shape), full_matrices=False)
        values = values / (norm(values) or 1)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        return 0.6 * max(self.shape) ** 0.5 * (left * values @ right).ravel()


class Worker:
    """docs/oracle-defaults.md, "Clip"."""

    def __init__(self, first):
        self.shift, self.between = np.zeros_like(first), np.zeros_like(first)
        self.record, self.usual, self.squares = norm(first), 0.0, 0.0

    def clip(self, g, weight, exploring):
        """Return the estimate, the square of what was removed, and whether anything was."""
        difference = g - self.shift
        length = norm(difference)
        if not self.usual:
            self.record = min(self.record, length)
        loose = min(length, 10 * (self.record or length))
        self.record, self.usual = max(self.record, loose), toward(self.usual, loose, weight)
        if not length:
            return self.shift, 0.0, False
        tight, unit = min(loose, 2 * self.usual), difference / length
        excess = (loose - tight) / (2 * self.usual)
        self.between, self.squares = self.between + excess * unit, self.squares + excess**2
        t_squared = norm(self.between) ** 2 / (self.squares or 1)
        raised = min(2 * self.usual / min(2 - t_squared, 1), loose) if t_squared < 2 else loose
        kept = raised + exploring**2 * (loose - raised)
        estimate, self.shift = self.shift + kept * unit, self.shift + 0.1 * kept * unit
        return estimate, (loose - kept) ** 2, kept < length


class Pace:
    """DoG's r and Q, and the stage's own."""

    def __init__(self, r):
        self.r, self.q, self.stage_r, self.stage_q = r, 0.0, 0.0, 0.0

    def step(self):
        return self.r / self.q**0.5 if self.q else 0.0

    def add(self, distance, square):
        self.r, self.stage_r = max(self.r, distance), max(self.stage_r, distance)
        self.q, self.stage_q = self.q + square, self.stage_q + square

    def restart(self, noise, least):
        self.r = max(0.4 * (self.r * self.stage_r) ** 0.5, least)
        self.q = 0.3 * noise * self.q**0.75 * self.stage_q**0.25
        self.stage_r = self.stage_q = 0.0


def default(oracles, x, prox, separable, extragradient):
    """docs/oracle-defaults.md. Yields each iterate, recommendation and clipped share."""
    sources = [(oracle, np.random.default_rng([0, i])) for i, oracle in enumerate(oracles)]
    x0 = anchor = mean = answer = last_probe = x = prox(x, 0)
    workers = [Worker(oracle(x, rng)) for oracle, rng in sources]
    yield x, x, 0
    radius = 1e-4 * norm(x) + 1e-6
    shared, own = Pace(radius), [Pace(0.0) for _ in x] if separable else []
    metric, steps, g, noise, last_way, last_r, past = 1, 0, 0, 1, 0 * x, 0, 0
    length, count, way, path = 8, 0, 0, 0

    for n in itertools.count(1):
        for skips in itertools.count(1):
            probe = prox(x - 2 * steps * g, 2 * steps) if extragradient else toward(x, mean, 0.4)
            draws = [oracle(probe, rng) for oracle, rng in sources]
            if np.isfinite(draws).all():
                break
            if skips >= 8:
                x, mean, steps = (x + last_probe) / 2, (mean + last_probe) / 2, steps / 2
                for pace in (shared, *own):
                    pace.q *= 4
        e, last_probe = min(shared.r / radius, 1), probe
        clips = [w.clip(d, 1 / min(length, n), e) for w, d in zip(workers, draws, strict=True)]
        g, removed, clipped = (np.mean(column, axis=0) for column in zip(*clips, strict=True))

        steps = metric * (1.6 / (1 + e) * shared.step() or radius / (norm(g) or 1))
        move = prox(x - steps * g, steps) - x
        mapping, longest = -move / steps, 0.4 * radius
        if move @ (probe - x0) > 0 and move @ last_way < 0:
            longest = max(longest, 0.4 / noise * norm(probe - x0))
        taken = longest / max(norm(move), longest)
        x, steps, count = x + taken * move, taken * steps, count + 1

        mean = toward(mean, x, 1 / count)
        y = toward(x, mean, 0.4)
        inflation = 1 + 0.25 * removed / len(workers) / (g @ g or 1)
        square, drawn_in = sum(metric * mapping**2), metric
        shared.add(norm((y - anchor) / metric**0.5), inflation * square)
        for i, pace in enumerate(own):
            pace.add(abs(y - anchor)[i], inflation * mapping[i] ** 2)
        way, path = way + mapping, path + square**0.5
        if own:
            metric = np.array([max(0.4 * pace.step() / (shared.step() or 1), 1) for pace in own])
        radius = max(radius, norm(x - x0))

        weight = 0.4 * min(length / count, 1) * past
        if count < length or not path:
            yield x, toward(answer, mean, count / (weight + count)), clipped
            continue
        noise = max(1 - (norm(drawn_in**0.5 * way) / path) ** 8, 0.08)
        rho = shared.stage_r / (last_r or 1e-36)
        past = min(rho, 1) * weight + count
        answer = toward(answer, mean, count / past)
        length = max(3 * noise * (min(rho, 1 / rho) if rho else 0) * length, 8 + n / 8)
        last_r, last_way = shared.stage_r, way
        shared.restart(noise, 1e-14 * norm(x))
        for pace in own:
            pace.restart(noise, 0)
        yield x, answer, clipped
        x, anchor, count, way, path = y, mean, 0, 0, 0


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
