"""`surestep reproduce`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from surestep.cli.terminal import tell
from surestep.experiments.registry import EXPERIMENTS, GROUPS, Experiment, select
from surestep.tables.errors import InputError
from surestep.tables.files import check_outputs, write_atomically


def reproduce(
    name: Annotated[
        str | None,
        Argument(help="An experiment, or 'convex' for all of those. Leave it out to list them."),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="Where to save the PNGs and CSVs.")
    ] = Path("results"),
    quick: Annotated[bool, Option("--quick", help="Use fewer seeds and steps.")] = False,
) -> None:
    """Run the papers' experiments."""
    if name is None:
        _list_experiments()
        return
    chosen = select(name)
    if not chosen:
        known = ", ".join([*(each.name for each in EXPERIMENTS), *GROUPS])
        raise InputError(f"there is no experiment {name!r}; choose from {known}")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {output}: {error.strerror}") from error
    check_outputs([path for each in chosen for path in _files(each, output)], inputs=[])

    from surestep.cli.plots import save_figure

    started = time.perf_counter()
    for number, experiment in enumerate(chosen, start=1):
        tell(f"Running {experiment.name} ({number} of {len(chosen)})...")
        report = experiment.run(quick)
        picture, table = _files(experiment, output)
        save_figure(report.figure, picture)
        write_atomically(table, report.to_csv().encode())
        print(f"{experiment.name}: {experiment.summary}", *report.headlines, sep="\n  ", flush=True)
    tell(f"Saved the figures and tables in {output}, after {time.perf_counter() - started:.0f} s.")


def _files(experiment: Experiment, folder: Path) -> tuple[Path, Path]:
    return folder / f"{experiment.name}.png", folder / f"{experiment.name}.csv"


def _list_experiments() -> None:
    width = max(len(each.name) for each in EXPERIMENTS)
    for each in EXPERIMENTS:
        print(f"{each.name:{width}}  {each.summary}")
    tell("Run one with `surestep reproduce NAME`, or the convex ones with the name `convex`.")
