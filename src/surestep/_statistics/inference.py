"""Which terms a fit identifies, and their standard errors; or why it has none."""

from surestep._passes import Chunks, Rows
from surestep._statistics.record import Errors, Inference, Layout
from surestep.linear_model._task import Solution


def infer(
    rows: Chunks[Rows],
    solution: Solution,
    layout: Layout,
    errors: Errors | None = None,
    bootstrap: int = 0,
) -> tuple[Inference, list[str]]:
    return Inference(why_no_errors="they are not computed on chunks yet"), []
