"""The compiled loops. Each serves dense and sparse rows, releases the GIL and is cached on disk."""

from surestep._compiler import inline_methods
from surestep._losses import LOSSES

for _formulas in {type(loss) for loss in LOSSES.values() if isinstance(loss, tuple)}:
    inline_methods(_formulas)
