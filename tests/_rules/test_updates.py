"""Each update against its formula, on numbers with no coincidences among them."""

import numpy as np
import pytest

from surestep._rules import muon
from surestep._rules import updates as u
from surestep._rules.sure_step import Measure

G, X, H, K, Z = 3.0, 5.0, -7.0, 11.0, 13.0
DESCEND = u.ShiftedDescend(step=0.3, decay=0.2, sign=-1.0, clip_factor=0.6, shift_rate=0.7)


def descended(x, h):
    clipped = 0.6 * (-G - h)
    return 0.8 * x - 0.3 * (h + clipped), h + 0.7 * clipped


def averaged():
    z = X + H - 0.3 * G - 0.2 * X
    x = 0.9 * X + 0.1 * z
    return x, z - x


CASES = [
    (u.MeasureGradient(), {}, (), (9,)),
    (u.Descend(0.3, 0.2), {}, (0.8 * X - 0.3 * G,), ()),
    (u.MeasureLead(), {"lag": H}, (), (9, -21)),
    (u.DescendAndAverage(0.3, 0.2, 0.1), {"lag": H}, averaged(), ()),
    (u.MeasureDifference(-1.0), {"shift": H}, (), (16, 9)),
    (u.MeasureDifference(1.0), {"shift": H}, (), (100, 9)),
    (DESCEND, {"shift": H}, descended(X, H), ()),
    (u.DescendLeader(DESCEND), {"shift": H, "z": Z}, (X, *descended(Z, H)[::-1]), ()),
    (u.SimilarTriangles(0.25, 0.1), {"y": H, "z": Z}, (-0.5, -2, Z), ()),
    (u.MeasureHalf(u.MeasureDifference(1.0), 1, 0), {"shift": H, "second_shift": K}, (), (100, 9)),
    (u.MeasureHalf(u.MeasureDifference(1.0), 0, 1), {"shift": H, "second_shift": K}, (), (64, 9)),
    *(
        (update, {"shift": H, "second_shift": K, "anchor": Z}, new, ())
        for update, new in [
            (u.HalfStep(DESCEND, 1, 0), (*descended(X, H), K, X)),
            (u.HalfStep(DESCEND, 0, 1), (descended(Z, K)[0], H, descended(Z, K)[1], Z)),
        ]
    ),
]


@pytest.mark.parametrize(("update", "buffers", "new", "terms"), CASES)
def test_an_update_is_its_formula(update, buffers, new, terms):
    assert u.buffers_of(update) == tuple(buffers)
    assert update.apply(G, X, *buffers.values()) == (pytest.approx(new), pytest.approx(terms))


@pytest.mark.parametrize(("update", "buffers"), [case[:2] for case in CASES])
def test_converted_coefficients_keep_single_precision(update, buffers):
    single = u.map_coefficients(np.float32, update)
    new, terms = single.apply(*np.float32([G, X, *buffers.values()]))
    values = [each for each in (*single[-1:], *new, *terms) if not isinstance(each, tuple)]
    assert {each.dtype for each in values} == {np.dtype("float32")}


@pytest.mark.parametrize(("g", "moving", "count"), [(G, 1.0, 1), (G, 0.0, 0), (0.0, 1.0, 0)])
def test_sure_step_counts_the_moving_weights_that_have_a_gradient(g, moving, count):
    assert Measure(moving).apply(g, X) == ((), (g * g, count))


@pytest.mark.parametrize(("edited", "lag"), [(False, K), (True, 0)])
def test_muon_gathers_the_mean_gradient(edited, lag):
    new, _ = muon.Gather(2.0).apply(G, X, K, H, edited)
    assert new == pytest.approx((X, lag, H + muon._NEWEST * (2 * G - H)))
