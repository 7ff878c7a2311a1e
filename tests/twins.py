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

    # The weights in the smallest vectors.
    intercepts = slice(0)
    pretrained = False

    def __init__(
        self, y, lower_bound=None, robust=True, lr=1, weight_decay=0, max_step=1e30, shape=None
    ):
        self.bound = None if lower_bound == "auto" else lower_bound
        self.robust, self.max_step = robust, max_step
        self.lr, self.weight_decay, self.shape = lr, weight_decay, shape
        self.x = self.y = self.z = y
        self.square, self.signs = np.zeros_like(y), np.ones_like(y)
        self.outliers = self.count = 0
        self._restart(0.0)

    def _restart(self, full_step):
        self.z, self.t, self.age, self.full_step, self.gain = self.x, 0, 0, full_step, 1.0
        self.norm = self.rms = self.usual = self.peak = self.variation = self.loss = 0.0
        self.step_size = self.metric_norm = self.lead = self.squared_weights = 0.0
        self.cosine = self.ratio = self.means = self.mean_metric_norm = 0.0
        self.trend, self.tolerance, self.lag_sign = 0.0, 1.0, -1
        # The dither of each y so far, and each step's weighted sample of x's excess loss.
        self.dithers, self.excesses = [0.0, 0.0], np.zeros(0)
        # A row for each step: its two votes, whether it repeats or dissents, and its excess.
        self.ballots, self.evidence = np.zeros((0, 5)), np.zeros(0)

    def step(self, loss, g):
        before = self.count
        self.count = max(before, np.count_nonzero(g), np.count_nonzero(self.square), 1)
        if self.count > 1.1 * before:
            self._restart(self.step_size * before / self.count)
        self.t += 1
        weight, momentum = self.t ** (-2 / 3), 1 - self._z_share()
        (skew, is_rare, tail), unit = self._skew(), self.usual
        u, excess, kept = self._clipped(g, skew, is_rare, tail)
        if self.cosine >= -0.2:
            self.evidence = self.evidence * min(unit / (self.usual or 1), 1)
        both, variation = norm(g) + self.norm, self.variation
        self.variation = toward(self.variation, both and abs(norm(g) - self.norm) / both, weight)
        noise = self._adapt(weight, skew, variation)
        size = self.gain * self.full_step / (1 + noise) ** 0.5
        cap = self._polyak_cap(loss, g, weight, momentum)
        self.step_size, self.norm = min(size, cap, self.max_step), norm(g)
        shares = np.minimum(self._ceiling(10 * abs(self.y)) / self.full_step, 1)
        if min(size, cap) > self.max_step:
            shares = np.minimum(shares * min(size, cap) / self.max_step, 1)

        if self.shape:
            direction, cosine = self._orthogonalized(u), 0.0
            votes = -max(self.cosine, 0), 0.0
        else:
            if self.t > 2 or unit < self.usual:
                self.square *= (unit / (self.usual or 1)) ** 2
            self.square = toward(self.square, u**2, toward(weight, 1 / self.t, skew))
            direction = u / (self.square**0.5 + 1e-8)
            is_outlier = abs(direction) * min(norm(g) / (self.rms or 1), 1 / kept) > 2
            cosine = direction @ self.signs / (abs(direction).sum() or 1)
            votes = self._votes(cosine, direction * self.signs, is_outlier)
            self.signs = np.where(is_outlier & (3 * excess > tail), np.sign(u), self.signs)
        parallel = abs(cosine) > 0.9 + 1 / self.count
        ballot = *votes, parallel and cosine > 0, not parallel and cosine < self.count**-0.5, excess
        self.ballots = np.vstack([self.ballots, ballot])
        self.evidence = np.append(self.evidence, excess * (self.t + 1) ** 0.5)
        self.cosine = toward(self.cosine, cosine, (self.t + 1) ** (-2 / 3))
        self.metric_norm, self.lead = self.lr * u @ (shares * direction), u @ (self.z - self.x)
        self.squared_weights, step = sum(self.y[u != 0] ** 2), self.lr * self.step_size
        self.z = self.z - shares * (step * direction + min(step * self.weight_decay, 1) * self.y)
        self.x = toward(self.x, self.z, 3 / (self.age + 2))
        self.dithers.append(-((-1) ** pow(self.t, 2, 1009)) * 0.2 * max(self.gain, self.variation))
        self.y = self.x + self._z_share() * (self.z - self.x)
        # At an age of 1, x is z.
        self.lag_sign = 1 if self.age > 1 and sum((self.y - self.x)[u != 0]) > 0 else -1

    def _votes(self, cosine, agreement, is_outlier):
        voters = np.count_nonzero(self.square[self.intercepts])
        outliers = (agreement * is_outlier)[self.intercepts]
        kept, flipped = outliers[outliers > 0].sum(), -outliers[outliers < 0].sum()
        own = outliers.sum() / (abs(outliers).sum() or 1)
        if 0 < 3 * flipped < kept:
            cosine, own = -abs(cosine) if voters <= 32 else cosine, -1
        if kept * abs(agreement).sum() > 3 * voters * (agreement @ agreement):
            own = -1
        cosines = np.array([cosine, own])
        margins = np.maximum(cosines**2 - 1 / np.array([self.count, voters or 1]), 0) / 4
        return cosines - margins - [max(self.cosine, 0), 0]

    def _z_share(self):
        return 0.2 * max(self.gain, self.variation) * (1 + self.dithers[-1])

    def _shares(self):
        return self.evidence / (self.evidence.sum() or 1)

    def _skew(self):
        *votes, repeats, dissent, tail = self._shares() @ self.ballots
        doubt = repeats * min(25 * dissent**2, 1)
        errors = norm(self._shares()[:, None] * self.ballots[:, :2], axis=0)
        z_score = max((v - doubt) / (e + doubt or 1) for v, e in zip(votes, errors, strict=True))
        skew = np.interp(z_score, [2.5, 3.5], [0, 1])
        return skew, skew == 1 and self.cosine < -0.2, tail

    def _settle(self, length, skew):
        target, weight = max(9 * length, 9 * self.norm, 1e-5 * self.peak), self.t ** (-2 / 3)
        if min(length, self.norm) > self.usual:
            usual = toward(self.usual, min(9 * self.usual, self.peak), weight)
        elif self.ratio > 1 / 4 and self.cosine >= -0.2 and target < self.usual:
            usual = toward(self.usual, target, (1 - skew) * self.gain**2 * weight)
        else:
            return
        self.rms, self.usual = self.rms * usual / self.usual, usual

    def _clipped(self, g, skew, is_rare, tail):
        t, length = self.t, norm(g)
        if not length:
            self.usual = max(self.usual, self.rms)
            self.peak = max(self.peak, self.usual)
            return g, 0.0, 1.0
        self._settle(length, skew)
        if not self.rms or t == 2:
            self.rms = self.usual = self.peak = min(self.rms or length, length)
        self.usual = max(self.usual, self.rms)
        self.peak = max(self.peak, self.usual)
        limit, ceiling = 0.3 * self.usual, 3 * t**0.5 * self.peak
        if credible := length <= ceiling:
            limit = limit ** (1 - skew) * ceiling**skew
        norms = 2 if credible else 3 if self.norm > ceiling else 1
        most = 3 * t * self.peak if is_rare else max(limit, norms * self.usual)
        counted = min(length, most) if self.robust else length
        if length <= t**0.5 * self.usual * 9000 / (90_000 + self.count**2):
            limit = max(limit, length)
        self.rms = toward(self.rms**2, counted**2, 1 / t) ** 0.5
        self.usual = self.usual if self.robust else max(self.usual, self.rms)
        self.outliers += self.robust and length > max(limit, 3 * self.usual)
        factor = min(1, limit / length) if self.robust else 1
        excess = np.clip(length / self.rms - 1, 0, np.inf if credible else max(tail, 3))
        return factor * g / (0.3 * self.usual), excess, factor

    def _adapt(self, weight, skew, last_variation):
        step, recency = self.step_size, 6 - 4 * skew
        sample = np.array([step * self.lead, step**2 * self.metric_norm])
        lead, diffusion = self.means = toward(self.means, sample, recency / (self.age + recency))
        self.ratio = lead and lead / diffusion
        drift = np.clip(-self.ratio, 0, 1)
        share, dither = recency / (self.age + recency), self.dithers[-2]
        excess = share * step * self.lead * (dither / 2 - dither**2)
        self.excesses = np.append((1 - share) * self.excesses, excess)
        self._forget(
            weight, skew * last_variation, self.excesses.sum() / (norm(self.excesses) or 1)
        )
        size, t, last = (self.squared_weights / self.count) ** 0.5, self.t, self.full_step
        if lead <= 0:
            self.full_step += (0.1 + drift**2) * step**2 / (last or 1)
            self.gain = min((1.1 + drift**2) * self.gain, 1)
        else:
            is_fine = self.pretrained and 100 * step < size
            self.full_step += last / t * ((100 * step / size) ** 2 if is_fine else 1)
        noise = self.age**2 / t * (self.variation / 0.7) ** 4
        if lead > (0.5 - 0.1 / max(noise, 1)) * diffusion and step > 1e-5 * size:
            self.gain = max((1 - weight / 4) * self.gain, 1e-8)
        elif lead > 0 and noise > 1:
            self.gain = min((1 + weight / (4 * noise)) * self.gain, 1)
        length = self._ceiling(0)
        limits = self._ceiling(size), max(last, length) * (t + 3) / t
        self.full_step = min(max(self.full_step, 0.02 * length), *limits)
        return noise

    def _ceiling(self, size):
        return 0.22 / (self.count + 300) ** (1 / 3) + size * (self.t - self.age) ** 2 / self.t**2.5

    def _forget(self, weight, least_steadiness, z_score):
        bar = max(min(self.tolerance, self.t / 200), 1)
        forgotten = weight * np.interp(max(1 - 2 * self.ratio, z_score / 3), [bar, 2 * bar], [0, 1])
        self.age = self.age / (1 + 6 * forgotten) + 1
        self.trend = toward(self.trend, self.lag_sign, min(1 / self.t + forgotten, 1))
        margin = 2 - 2 * abs(self.trend) * max(90_000 / (90_000 + self.count**2), 0.4)
        margin = min(margin, 2 - 2 * least_steadiness)
        self.tolerance = toward(bar, max(margin * min(z_score / 3, bar), 1), 1 / self.t)
        self.tolerance *= toward(1, margin, forgotten)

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
        self.shift, self.record = np.zeros_like(first), norm(first)
        self.usual = self.mean = self.last = 0.0

    def clip(self, g, skewed, shift_rate, rate):
        """Return the estimate, whether it was clipped, and the excess in each test's unit."""
        difference = g - self.shift
        length = norm(difference)
        loose = min(length, 4 * (self.record or length))
        tight = min(loose, max(self.usual, self.last) or loose)
        self.record, self.last = max(self.record, loose), loose
        self.usual = toward(self.usual, min(loose, 4 * tight), rate)
        self.mean = toward(self.mean, loose, rate)
        kept, unit = loose if skewed else tight, difference / (length or 1)
        estimate, self.shift = self.shift + kept * unit, self.shift + shift_rate * kept * unit
        excess = (loose - tight) * unit
        return estimate, kept < length, [excess / (loose or 1), excess / (self.mean or 1)]


class Pace:
    """DoG's r and Q."""

    def __init__(self, r):
        self.r, self.q = r, 0.0

    def step(self):
        return self.r / self.q**0.5 if self.q else 0.0

    def add(self, square, rate):
        if square:
            self.r, self.q = (1 - rate) * self.r, (1 - rate) ** 2 * self.q + square


def default(oracles, x, prox, separable, extragradient):
    """docs/oracle-defaults.md. Yields each iterate, recommendation and clipped share."""
    sources = [(oracle, np.random.default_rng([0, i])) for i, oracle in enumerate(oracles)]
    x0 = fast = slow = last_probe = x = prox(x, 0)
    workers = [Worker(oracle(x, rng)) for oracle, rng in sources]
    yield x, x, 0
    shared, own = Pace(1e-4 * norm(x) + 1e-6), [Pace(0.0) for _ in x] if separable else []
    metric, steps, g, age, regret, record, variance, net, length = 1, 0, 0, 0, 0, 0, 0, 0 * x, 0
    excesses, sums, skewed = [], None, False

    for n in itertools.count(1):
        w, v = 2 / (age + 60), 16 / (age + 16)
        for skips in itertools.count(1):
            y = toward(x, fast, 0.6 * v if extragradient else 0.6)
            probe = prox(y - steps * g, steps) if extragradient else y
            draws = [oracle(probe, rng) for oracle, rng in sources]
            if np.isfinite(draws).all():
                break
            if skips >= 8:
                x, fast, steps = (x + last_probe) / 2, (fast + last_probe) / 2, steps / 2
                for pace in (shared, *own):
                    pace.q *= 4
        origin, last_probe = y if extragradient else x, probe

        shared.r = max(shared.r, norm((y - slow) / metric**0.5), 1e-14 * norm(x))
        for pace, offset in zip(own, y - slow, strict=False):
            pace.r = max(pace.r, abs(offset))
        if own:
            metric = np.array([max(0.4 * pace.step() / (shared.step() or 1), 1) for pace in own])
            metric = metric**0.5 if extragradient else metric
        led = skewed and net @ sums[1] > 0 and norm(net) > 0.45 * length
        step = shared.step() * (3 if led else 1)

        pairs = zip(workers, draws, strict=True)
        clips = [worker.clip(draw, skewed, v, max(w, 1 / n)) for worker, draw in pairs]
        g, clipped, excess = (np.mean(column, axis=0) for column in zip(*clips, strict=True))
        excesses.append(excess)
        sums, squares = np.sum(excesses, axis=0), np.square(excesses).sum(axis=(0, 2))
        skewed = any((sums**2).sum(axis=1) > [2.5, 6] * squares)

        steps = metric * (step or shared.r / (norm(g) or 1))
        move = prox(origin - steps * g, steps) - origin
        mapping = -move / steps
        square = sum(metric * mapping**2)
        record = max(record, square)
        if square > 100**2 * shared.q:
            shared.r = max(shared.r, norm(x - x0) * (square / record) ** 0.5 / n)
        x = origin + move / max(norm(move / metric**0.5) / (1.5 * shared.r), 1)

        shared.add(square, w)
        for pace, entry in zip(own, mapping, strict=False):
            pace.add(entry**2, w)
        net, length = (1 - w) * net + mapping, (1 - w) * length + norm(mapping)
        earlier, regret = regret, shared.r * shared.q**0.5
        change = regret / (earlier or regret or 1)
        age = np.clip(change**0.55 * (age + 60) - 59, 0, n)

        fast, slow = toward(fast, x, v), toward(slow, x, w)
        variance = toward(variance, norm(x - fast) ** 2, v)
        yield x, toward(fast, slow, min(1.7 * variance / (norm(fast - slow) ** 2 or 1), 1)), clipped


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
                "rare claims": (loss, 1e-3 * y - 1e4 * (k % 10 == 9)),
                "oscillation": (loss, y - 1 + [1e-3, 2e-3, -1e-3]),
                "zero loss": (0.0, g),
                "tiny weights": (loss, y + 1e-4 * noise),
                "tiny units": (1e-12 * g @ g, 1e-12 * g),
            }[name]

        yield batch


STRESSES = [
    *("noisy", "near its bound", "steady descent", "freak opening", "rare class", "wild spell"),
    *("zeros", "zero loss", "tiny weights", "tiny units", "skewed", "rare claims", "oscillation"),
]
