"""What an experiment hands back."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surestep.plotting._seeds import new_figure


@dataclass
class Report:
    """A figure, the numbers that it draws, and the few that sum it up."""

    figure: Figure
    rows: list[dict[str, object]] = field(default_factory=list)
    headlines: list[str] = field(default_factory=list)

    def record(self, labels: dict[str, object], **columns: Iterable[object]) -> None:
        """Add a row for each entry of the columns, with the same labels on all."""
        for values in zip(*columns.values(), strict=True):
            self.rows.append(labels | dict(zip(columns, values, strict=True)))

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self.rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        return text.getvalue()


def new_report(title: str, panels: int = 1) -> tuple[Report, list[Axes]]:
    """An empty report, and its figure's row of panels."""
    figure, row = new_figure(panels)
    figure.suptitle(title)
    return Report(figure), row
