"""The backend for NVIDIA's GPUs. Only this package imports Triton, and only once it is needed."""
