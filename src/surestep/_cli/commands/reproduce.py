"""`surestep reproduce`."""

import time
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from surestep._cli.output.terminal import tell
from surestep._core import InputError
from surestep._core.files import check_outputs, write_atomically
from surestep._experiments.registry import EXPERIMENTS, GROUPS, Experiment, select

if TYPE_CHECKING:
    from surestep._experiments.networks.study import Study

NetworkName = Literal["resnet-20", "resnet-32", "wideresnet-28-10"]
ImageSet = Literal["cifar-10", "cifar-100"]


@dataclass(frozen=True)
class NetworkOptions:
    model: Annotated[
        NetworkName | None, Option(help="For networks: which one.", show_default="resnet-20")
    ] = None
    dataset: Annotated[
        ImageSet | None, Option(help="For networks: the data set.", show_default="cifar-10")
    ] = None
    data: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="For networks: an archive or folder of the data, or a folder to download it into.",
            show_default="data",
        ),
    ] = None
    epochs: Annotated[
        int | None, Option(min=1, help="For networks: epochs of each run.", show_default="100")
    ] = None
    seeds: Annotated[
        int | None, Option(min=1, help="For networks: runs of each setting.", show_default="3")
    ] = None


def reproduce(
    name: Annotated[
        str | None,
        Argument(help="An experiment, 'convex' or 'networks'. Leave it out to list them."),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="Where to save the PNGs and CSVs.")
    ] = Path("results"),
    quick: Annotated[bool, Option("--quick", help="Use fewer seeds and steps.")] = False,
    *,
    network: NetworkOptions,
) -> None:
    """Run the papers' experiments."""
    if name is None:
        _list_experiments()
        return
    chosen = select(name)
    if not chosen:
        known = ", ".join([*(each.name for each in EXPERIMENTS), *GROUPS])
        raise InputError(f"there is no experiment {name!r}; choose from {known}")
    networks = chosen[0].group == "networks"
    if not networks and network != NetworkOptions():
        raise InputError("--model, --dataset, --data, --epochs and --seeds are only for networks")
    if networks and find_spec("torch") is None:
        raise InputError("the network experiments need PyTorch: pip install 'surestep[torch]'")
    _make_folder(output)
    check_outputs([path for each in chosen for path in _files(each, output)], inputs=[])

    from surestep._core.pictures import save_figure

    started = time.perf_counter()
    setting = _study(quick, network, output) if networks else quick
    for number, experiment in enumerate(chosen, start=1):
        tell(f"Running {experiment.name} ({number} of {len(chosen)})...")
        report = experiment.run(setting)
        picture, table = _files(experiment, output)
        save_figure(report.figure, picture)
        write_atomically(table, report.to_csv().encode())
        print(f"{experiment.name}: {experiment.summary}", *report.headlines, sep="\n  ", flush=True)
    tell(f"Saved the figures and tables in {output}, after {time.perf_counter() - started:.0f} s.")


def _study(quick: bool, asked: NetworkOptions, output: Path) -> "Study":
    from surestep._experiments.networks.study import FULL, QUICK, Study

    scale, runs = QUICK if quick else FULL, output / "runs"
    scale = replace(scale, epochs=asked.epochs or scale.epochs, seeds=asked.seeds or scale.seeds)
    classes = 100 if asked.dataset == "cifar-100" else 10
    _make_folder(runs)
    return Study(asked.model or "resnet-20", classes, asked.data or Path("data"), scale, runs, tell)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error


def _files(experiment: Experiment, folder: Path) -> tuple[Path, Path]:
    return folder / f"{experiment.name}.png", folder / f"{experiment.name}.csv"


def _list_experiments() -> None:
    width = max(len(each.name) for each in EXPERIMENTS)
    for each in EXPERIMENTS:
        print(f"{each.name:{width}}  {each.summary}")
    tell("Run one with `surestep reproduce NAME`, or a group with `convex` or `networks`.")
