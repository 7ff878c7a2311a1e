import numpy as np
import pytest

from surestep.theory import tail_index


@pytest.mark.parametrize("freedom", [1.2, 1.5, 3.0])
def test_students_t_has_its_degrees_of_freedom_at_any_place_and_scale(freedom):
    samples = 1e3 + 1e-3 * np.random.default_rng(0).standard_t(freedom, size=(100_000, 2, 2))
    assert tail_index(samples) == pytest.approx(freedom, rel=0.15)


def test_gaussian_noise_is_light():
    assert tail_index(np.random.default_rng(0).normal(size=10_000)) > 5


def test_mostly_zero_gradients():
    rng = np.random.default_rng(0)
    samples = (1 + rng.pareto(1.5, 100_000)) * (rng.random(100_000) < 0.05)
    assert tail_index(samples, largest=2000) == pytest.approx(1.5, rel=0.1)


@pytest.mark.parametrize(
    ("samples", "largest", "message"),
    [
        ([1, 2], None, "at least 20"),
        ([np.nan] * 30, None, "NaN"),
        ([1] * 30, None, "hardly vary"),
        (range(30), 30, "below 30"),
    ],
)
def test_bad_input(samples, largest, message):
    with pytest.raises(ValueError, match=message):
        tail_index(samples, largest)


def test_tied_largest_distances_have_no_tail():
    assert tail_index([-1, 1] * 50) == np.inf
