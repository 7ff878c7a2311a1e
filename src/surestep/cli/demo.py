"""`surestep demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from surestep.cli.options import check_plot_name
from surestep.cli.terminal import tell
from surestep.tables.files import check_outputs


def demo(
    plot: Annotated[Path, Option(help="Where to draw the plot.")] = Path("surestep-demo.png"),
) -> None:
    """Fit real medical spending, beside scikit-learn's SGD."""
    check_plot_name(plot)
    check_outputs([plot], inputs=[])

    from surestep.cli.plots import save_figure
    from surestep.cli.spending import draw_study, print_study, run_study

    study = run_study()
    print_study(study)
    save_figure(draw_study(study), plot)
    tell(f"Saved the plot to {plot}.")
