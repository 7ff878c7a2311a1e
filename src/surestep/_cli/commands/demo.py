"""`surestep demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from surestep._cli.options import check_plot
from surestep._cli.output.terminal import tell


def demo(
    plot: Annotated[Path, Option(help="Where to draw the plot.")] = Path("surestep-demo.png"),
) -> None:
    """Fit real medical spending, beside the usual tools."""
    check_plot(plot)

    from surestep._cli.spending import Study

    tell("The first run compiles the solver, which takes a while.")
    study = Study()
    for page in study.pages():
        print(page, end="\n\n", flush=True)
    model = study.quantiles()
    print("4. Dollars a year for one unit of each term, from light to heavy spenders\n")
    print(model.summary())
    model.plot(plot)
    tell(f"Saved the plot to {plot}.")
