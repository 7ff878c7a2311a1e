"""Run a summary over chunks of rows and merge the results: in memory, from disk or over ranks."""

from surestep._passes.chunks import Chunks, add
from surestep._passes.order import order_statistics, quantiles
from surestep._passes.rows import Matrix, Rows, draws
from surestep._passes.run import Run

__all__ = ["Chunks", "Matrix", "Rows", "Run", "add", "draws", "order_statistics", "quantiles"]
