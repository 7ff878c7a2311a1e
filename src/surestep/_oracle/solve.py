"""`minimize` and `solve_vi`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import Array
from surestep._oracle.driver import Run
from surestep._oracle.result import Callback, Measure, Result
from surestep.methods import AutoExtragradient, AutoShift
from surestep.methods._protocol import Method
from surestep.methods._workers import Oracle, Workers
from surestep.prox._protocol import Prox


def minimize(
    oracle: Oracle | Sequence[Oracle],
    x0: ArrayLike,
    method: Method | None = None,
    prox: Prox | None = None,
    steps: int = 1000,
    seed: int = 0,
    *,
    tol: float | None = None,
    callback: Callback | None = None,
    error: Measure | None = None,
    progress: bool = False,
    process_group: Any = None,
) -> Result:
    """Minimize f(x) + penalty(x), where f is known only through noisy gradients.

    Parameters
    ----------
    oracle : function, or a list with one for each worker
        `oracle(x, rng)` returns `(loss or None, gradient)`. f is the mean over workers. A third
        value, if any, is the batch's own lower bound for the Polyak methods.
    x0 : array of any shape
    method : from `surestep.methods`, optional
        The default, `AutoShift`, has nothing to tune.
    prox : from `surestep.prox`, or a function `prox(x, step)`, optional
    steps : int
        The most steps, skipped ones included.
    seed : int
        Worker i's `rng` is `numpy.random.default_rng([seed, i])`.
    tol : float, optional
        Stop once the recommended point has moved, in the last third of the run, by at most this
        share of its distance from `x0`, and so has each coordinate that moves steadily. That is a
        sign of convergence, not a proof, so read `solved` too. A stalled run does not stop.
    callback : function, optional
        Gets a `Step` after each step. A true result stops the run.
    error : function, optional
        Its value at the recommended point after each step goes into `history.error`.
    progress : bool
        Show a progress bar.
    process_group : torch.distributed.ProcessGroup, optional
        Each of its ranks passes its own oracles, and otherwise the same arguments. All get the
        result that one process would with all the oracles.

    Examples
    --------
    >>> from surestep.prox import L1
    >>> def oracle(x, rng):
    ...     return None, x - [3.0, 0.2] + rng.standard_t(1.5, size=2)
    >>> minimize(oracle, [0, 0], prox=L1(1.0), steps=2000).x.round() + 0
    array([2., 0.])
    """
    method = AutoShift() if method is None else method
    run = _start(Workers(_listed(oracle), seed, process_group), x0, method, prox, error)
    return run.advance(steps, tol, callback, progress)


def solve_vi(
    operator: Oracle | Sequence[Oracle],
    x0: ArrayLike,
    method: Method | None = None,
    prox: Prox | None = None,
    steps: int = 1000,
    seed: int = 0,
    *,
    tol: float | None = None,
    callback: Callback | None = None,
    error: Measure | None = None,
    progress: bool = False,
    process_group: Any = None,
) -> Result:
    """Find x with <F(x), y - x> + penalty(y) - penalty(x) >= 0 for all y, where F is monotone.

    `operator(x, rng)` returns an estimate of F(x). For min over u, max over v of f(u, v), F stacks
    the gradient in u and minus the gradient in v. The default method is `AutoExtragradient`. The
    other parameters are `minimize`'s.

    Examples
    --------
    >>> def operator(x, rng):  # f(u, v) = (u - 1) (v - 2)
    ...     return np.array([x[1] - 2, 1 - x[0]]) + rng.normal(size=2)
    >>> solve_vi(operator, [0, 0], steps=5000).x.round(1)
    array([1., 2.])
    """
    method = AutoExtragradient() if method is None else method
    oracles = [partial(_without_loss, each) for each in _listed(operator)]
    run = _start(Workers(oracles, seed, process_group), x0, method, prox, error)
    return run.advance(steps, tol, callback, progress)


def _without_loss(operator: Oracle, x: Array, rng: np.random.Generator) -> tuple[None, Array]:
    value = operator(x, rng)
    if isinstance(value, tuple) and len(value) == 2 and np.shape(value[1]) == x.shape:
        raise TypeError("An operator returns one array. For (loss, gradient), call minimize.")
    return None, value


def _listed(oracle: Any) -> list[Oracle]:
    oracles = list(oracle) if isinstance(oracle, Sequence) else [oracle]
    if not oracles or not all(map(callable, oracles)):
        raise TypeError(f"Expected a function of (x, rng), or a list of them; got {oracle!r}.")
    return oracles


def _start(
    workers: Workers, x0: ArrayLike, method: Method, prox: Prox | None, error: Measure | None
) -> Run:
    if isinstance(method, type) or not hasattr(method, "advance"):
        raise TypeError(f"method must be an object such as methods.SPSSafe(); got {method!r}.")
    if isinstance(prox, type) or not (prox is None or callable(prox)):
        raise TypeError(f"prox must be an object such as prox.L1(0.1) or a function; got {prox!r}.")
    if np.iscomplexobj(x0):
        raise TypeError("x0 must be real. Stack its real and imaginary parts.")
    start = np.array(x0, float)
    if not (start.size and np.isfinite(start).all()):
        raise ValueError("x0 must have at least one coordinate, and no NaN or infinity.")
    workers.require_same("x0", start)
    workers.require_same("kinds of method and prox", (type(method), type(prox)))
    return Run(method, workers, start, prox, error)
