import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from surestep.plotting import plot_seeds


def test_it_draws_the_median_and_the_quantile():
    errors = np.outer(np.arange(1, 102), [2, 1])
    axes = plot_seeds({"mine": errors}, 0.9, steps=[10, 20], axes=Figure().subplots())
    median, upper = axes.lines
    assert median.get_xydata().tolist() == [[10, 102], [20, 51]]
    assert upper.get_ydata().tolist() == [182, 91]
    assert [text.get_text() for text in axes.get_legend().texts] == [
        "mine",
        "median",
        "0.9 quantile",
    ]
    assert axes.get_yscale() == "log"


def test_a_failed_run_counts_as_the_worst():
    errors = np.array([[1.0], [2.0], [np.nan]])
    median, upper = plot_seeds({"a": errors}, axes=Figure().subplots()).lines
    assert (median.get_ydata()[0], upper.get_ydata()[0]) == (2, np.inf)
    assert np.isnan(errors[2, 0])


def test_negative_errors_get_a_linear_scale_in_a_new_figure():
    pyplot.switch_backend("agg")
    axes = plot_seeds({"a": [[1, -1]]})
    pyplot.close(axes.figure)
    assert axes.get_yscale() == "linear"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "empty"),
        (({"a": [1, 2]},), "row of errors"),
        (({"a": [[1, 2], [1]]},), "ended early"),
        (({"a": [[1, 2]]}, 99), "quantile"),
        (({"a": [[1, 2]]}, 0.9, [1]), "steps"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        plot_seeds(*arguments)
