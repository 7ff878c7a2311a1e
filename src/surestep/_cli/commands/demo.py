"""`surestep demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from surestep._cli.options import check_plot_name
from surestep._cli.output.terminal import tell
from surestep._io.files import check_outputs


def demo(
    plot: Annotated[Path, Option(help="Where to draw the plot.")] = Path("surestep-demo.png"),
) -> None:
    """Fit real medical spending, beside scikit-learn's SGD."""
    check_plot_name(plot)
    check_outputs([plot], inputs=[])

    from surestep._cli.output.plots import save_figure
    from surestep._cli.spending import draw_study, print_study, run_study

    study = run_study()
    print_study(study)
    save_figure(draw_study(study), plot)
    tell(f"Saved the plot to {plot}.")
