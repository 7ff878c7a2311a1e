"""The experiments by name. Listing them imports none."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from surestep._experiments.networks.study import Study
    from surestep._experiments.report import Report


class Experiment(NamedTuple):
    """`function` is "module.name" in its group's package, and returns a `Report`.

    A convex experiment takes `quick`, and one on networks the `Study` whose runs they share.
    """

    name: str
    function: str
    summary: str
    group: str = "convex"

    def run(self, setting: "bool | Study") -> "Report":
        module, function = self.function.rsplit(".", 1)
        return getattr(import_module(f"{__package__}.{self.group}.{module}"), function)(setting)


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
    *(
        Experiment(f"net-{name}", f"figures.{function}", summary, group="networks")
        for name, function, summary in (
            ("accuracy", "accuracy", "Polyak paper, Figures 3 and 5-7: eight optimizers on CIFAR"),
            ("steps", "steps", "Polyak paper, Figures 1 and 4: its best three runs in detail"),
            ("sweep", "safeguard_sweep", "Polyak paper, Figures 10-15: the sweep over M on CIFAR"),
            ("smooth", "smooth_safeguard", "Polyak paper, Table 3: fixed against smooth M"),
        )
    ),
)
GROUPS = tuple(dict.fromkeys(each.group for each in EXPERIMENTS))


def select(name: str) -> list[Experiment]:
    """The experiment or the group of this name. The list is empty if there is none."""
    return [each for each in EXPERIMENTS if name in (each.name, each.group)]
