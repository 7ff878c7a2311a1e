"""The backend for GPUs. Only this package imports Triton, and only once it is needed."""
