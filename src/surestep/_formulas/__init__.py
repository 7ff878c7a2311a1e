"""From a formula and typed columns to a design, and what that must remember for new rows.

`terms` expands a formula into products of `expressions`; `selection` writes one for `--target`.
`dataset` learns from the fitted rows what the `factors` and `transforms` need, which makes a
`design`: plain data that encodes any chunk of rows.
"""

from surestep._formulas.dataset import Dataset, prepare
from surestep._formulas.design import Design, Span
from surestep._formulas.factors import Factor
from surestep._formulas.findings import Findings, Unseen, worded
from surestep._formulas.request import Request, Roles, Selection
from surestep._formulas.selection import columns_named
from surestep._formulas.version_2 import design_from_version_2

__all__ = [
    "Dataset",
    "Design",
    "Factor",
    "Findings",
    "Request",
    "Roles",
    "Selection",
    "Span",
    "Unseen",
    "columns_named",
    "design_from_version_2",
    "prepare",
    "worded",
]
