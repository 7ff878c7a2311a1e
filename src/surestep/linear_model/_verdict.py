"""Why a fit has not converged, in words."""

from surestep._core import Message, Option


def trouble(status: str, culprits: str, classifies: bool, solver: str, max_iter: int) -> Message:
    """Return the reason for a status other than "converged", and what to do about it."""
    if status == "separated":
        what = "classes" if classifies else "target's zeros"
        return Message(
            f"the {what} are separated by {culprits}, wholly or on some rows, so the coefficients "
            "could grow without end; leave out or merge what separates them, or raise ",
            Option("alpha"),
        )
    if solver != "auto":
        return Message(Option("solver", solver), " reaches only a neighbourhood of the optimum")
    if status == "imprecise":
        return Message(
            f"rounding spoils the fit of {culprits}; centre columns that are far from zero, also "
            "before taking their powers, or drop any that nearly repeat others"
        )
    if status == "stalled":
        return Message("passes got no further; raise ", Option("memory"), " or ", Option("tol"))
    return Message(
        "it ran out of steps at ", Option("max_iter", max_iter), "; raise that or ", Option("tol")
    )
