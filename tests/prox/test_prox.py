import numpy as np
import pytest

from surestep import prox

SHAPE = (3, 4)
WEIGHTS = np.arange(12.0).reshape(SHAPE) / 6
# Each prox beside its penalty, or for a set its constraint's excess, written independently.
PENALTIES = {
    "l1": (prox.L1(0.7), lambda u: 0.7 * abs(u).sum()),
    "weighted l1": (prox.L1(WEIGHTS), lambda u: (WEIGHTS * abs(u)).sum()),
    "l2": (prox.L2(0.7), lambda u: 0.35 * (u**2).sum()),
    "elastic net": (prox.ElasticNet(2, 0.25), lambda u: 0.5 * abs(u).sum() + 0.75 * (u**2).sum()),
    "rows": (prox.GroupLasso(2), lambda u: 2 * np.linalg.norm(u, axis=1).sum()),
    "groups": (
        prox.GroupLasso(2, list("abab")),
        lambda u: 2 * (np.linalg.norm(u[:, ::2]) + np.linalg.norm(u[:, 1::2])),
    ),
    "nuclear": (prox.NuclearNorm(1.5), lambda u: 1.5 * np.linalg.svd(u)[1].sum()),
    "product": (prox.Product([(1, prox.L1(1)), (3, None)]), lambda u: abs(u[:, 0]).sum()),
}
SETS = {
    "box": (prox.Box(-WEIGHTS, 1), lambda u: max((-WEIGHTS - u).max(), u.max() - 1)),
    "nonnegative": (prox.NonNegative(), lambda u: -u.min()),
    "l2 ball": (prox.L2Ball(2), lambda u: np.linalg.norm(u) - 2),
    "l1 ball": (prox.L1Ball(2), lambda u: abs(u).sum() - 2),
    "simplex": (prox.Simplex(2), lambda u: max(-u.min(), abs(u.sum(axis=1) - 2).max())),
    "halfspace": (prox.Halfspace(WEIGHTS, -1), lambda u: (WEIGHTS * u).sum() + 1),
    "hyperplane": (prox.Hyperplane(WEIGHTS, 1), lambda u: abs((WEIGHTS * u).sum() - 1)),
    "consensus": (prox.Consensus(), lambda u: np.ptp(u, axis=0).max()),
}


def points(count):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, *SHAPE)) * 10 ** rng.uniform(-2, 1, (count, 1, 1))


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("step", [0.1, 2.0])
def test_what_the_prox_removes_is_a_subgradient(name, step):
    operator, penalty = PENALTIES[name]
    for x in points(15):
        before, u = x.copy(), operator(x, step)
        np.testing.assert_array_equal(x, before)
        assert operator.value(x) == pytest.approx(penalty(x))
        for move in (*points(20), 1e-3 * u, -1e-3 * u, 1e-3 * (x - u), 1e-3 * (u - x)):
            assert penalty(u + move) >= penalty(u) + np.vdot(x - u, move) / step - 1e-9


@pytest.mark.parametrize("name", SETS)
def test_the_projection_is_feasible_and_what_it_removes_is_normal(name):
    operator, excess = SETS[name]
    members = [operator(x, 1.0) for x in points(60)]
    for x, u in zip(points(60), members, strict=True):
        assert excess(u) <= 1e-12
        assert max(np.vdot(x - u, other - u) for other in members) <= 1e-9
        assert operator.value(u) == 0
        if excess(x) <= 0:
            np.testing.assert_allclose(u, x)
        else:
            assert excess(u) == pytest.approx(0, abs=1e-12)
            assert operator.value(x) == np.inf


def test_a_huge_entry_does_not_round_the_set_away():
    x = np.array([1e20, 0.0, -3.0])
    assert prox.Simplex()(x).tolist() == prox.L1Ball()(x).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: prox.L1(-1), "alpha"),
        (lambda: prox.L1(None), "alpha"),
        (lambda: prox.Box(1, 0), "empty"),
        (lambda: prox.L2Ball(-1), "radius"),
        (lambda: prox.Halfspace([0, 0]), "normal"),
        (lambda: prox.Hyperplane([1, 1])(np.ones(3)), "shape"),
        (lambda: prox.NuclearNorm(1)(np.ones(3), 1), "matrix"),
        (lambda: prox.Product([(2, None)])(np.ones(3), 1), "cover 2"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
