"""What new rows hold that the fitted rows did not: counting it by chunk, and wording the counts."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from surestep._core import Mask, Message, Option, counted, listed, quoted
from surestep._formulas.expressions import Memory
from surestep._tables import Column, Frame, Use

Unseen = Literal["none", "average", "refuse"]
"""What a row gets for an unseen category, or for a gap that the model has no term for."""

Findings = dict[tuple[str, str, str], int]
"""Counts of rows, by what was found, in which column or factor, and a detail."""

_EXAMPLES = 3
# A value is far outside a range if it is the range's width beyond it, or this many times too small.
_FAR = 4
_OUTCOMES = {
    "none": Message("no prediction. ", Option("unseen", "average"), " gives the average effect."),
    "average": Message("given the fitted rows' average effect."),
}


class Reader:
    """A chunk of rows on its way through the factors."""

    def __init__(self, frame: Frame, memory: Memory, unseen: Unseen = "none") -> None:
        self.frame, self.memory, self.unseen = frame, memory, unseen
        self.known, self.findings = np.ones(frame.size, bool), Findings()

    def count(self, rows: Mask, what: str, name: str = "", detail: str = "") -> None:
        if found := np.count_nonzero(rows):
            self.findings[what, name, detail] = int(found)

    def tell_gaps(self, uses: list[Use]) -> None:
        for use in uses:
            problem = "it is missing; the model has no term for that"
            self._tell(self.frame.columns[use].gaps, "gap", use.name, problem)

    def tell_unseen(self, rows: Mask, name: str, column: Column) -> None:
        labels = [(column.levels or ())[k] for k in column.values[rows][:1_000].tolist()]
        self._tell(rows, "unseen", name, f"{quoted(labels[0])} was not seen in fitting")
        for label in list(dict.fromkeys(labels))[:_EXAMPLES]:
            self.findings["label", name, label] = 1

    def compare_range(self, use: Use, low: float, high: float) -> None:
        """A column is far from its fitted range if no chunk has a value that is near."""
        values = self.frame.columns[use].values
        least = max(2 * low - high, low / _FAR if low > 0 else -np.inf)
        most = min(2 * high - low, high / _FAR if high < 0 else np.inf)
        if np.any((least <= values) & (values <= most)):
            self.findings["near", use.name, ""] = 1
            return
        hint = "" if self.memory.fields[use].kind == "date" else " Is it in other units?"
        ends = f"{self.memory.shown(use, low)} to {self.memory.shown(use, high)}"
        self.count(~np.isnan(values), "far", use.name, f"{ends}.{hint}")

    def _tell(self, rows: Mask, what: str, name: str, problem: str) -> None:
        if self.unseen == "refuse":
            self.frame.refuse(rows, name, problem)
        elif self.unseen == "none":
            self.known &= ~rows
        self.count(rows, what, name, self.unseen)


def worded(findings: Findings) -> Iterator[str]:
    for (what, name, detail), count in findings.items():
        subject, rows, gaps = quoted(name), counted(count, "row"), counted(count, "missing value")
        match what:
            case "gap":
                yield Message(f"{subject} has {gaps}: ", _OUTCOMES[detail])
            case "unseen":
                labels = [label for *key, label in findings if key == ["label", name]][:_EXAMPLES]
                strangers = f"{rows} with a category not seen in fitting, such as {listed(labels)}"
                yield Message(f"{subject} has {strangers}: ", _OUTCOMES[detail])
            case "filled":
                yield f"{subject} has {gaps}: {detail}."
            case "beyond":
                yield f"{subject} has {rows} outside the fitted range: extrapolated."
            case "index":
                yield f"Ignored {counted(count, 'value')} at indices not seen in fitting."
            case "far" if ("near", name, "") not in findings:
                yield f"All of {subject} lies far outside the fitted range, {detail}"
