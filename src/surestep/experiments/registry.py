"""The experiments by name. Listing them imports none."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from surestep.experiments.report import Report


class Experiment(NamedTuple):
    """`function` is "module.name" in this package. It takes `quick` and returns a `Report`."""

    name: str
    function: str
    summary: str
    group: str = "convex"

    def run(self, quick: bool = False) -> "Report":
        module, function = self.function.split(".")
        return getattr(import_module(f"{__package__}.{module}"), function)(quick)


EXPERIMENTS = (
    Experiment("safeguard", "phase.safeguard", "Polyak paper, Figure 2a-b: three safeguards"),
    Experiment("svm", "svm.comparison", "Polyak paper, Figure 2c-d: the step rules on an SVM"),
    Experiment("safeguard-sweep", "phase.sweep", "Polyak paper, Figure 9: seven safeguards"),
    Experiment("bias", "bias.bias", "The Polyak step is drawn from the median to the mean"),
    Experiment("toy", "tails.toy", "SGD and clipped SGD under light and heavy tails"),
    Experiment("fixed-point", "exact.fixed_point", "Clipping without shifts leaves the solution"),
    Experiment("quantiles", "tails.quantiles", "Error quantiles of a lasso over 1,000 seeds"),
    Experiment("acceleration", "exact.acceleration", "The accelerated method, and its shifts"),
    Experiment("workers", "tails.workers", "The speed-up from more workers"),
    Experiment("game", "exact.game", "A constrained game among workers that differ"),
)
# "all" leaves out any group that needs more than the base install.
GROUPS = {"all": "convex"} | {each.group: each.group for each in EXPERIMENTS}


def select(name: str) -> list[Experiment]:
    """The experiment or the group of this name. The list is empty if there is none."""
    return [each for each in EXPERIMENTS if name == each.name or GROUPS.get(name) == each.group]
