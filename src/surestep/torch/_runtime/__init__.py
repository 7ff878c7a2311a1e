"""Runs the rules on tensors.

An optimizer's step is a few `passes` over `buckets` of parameters, with scalar arithmetic between
them. A pass runs one update, which `tracing` turns into a formula, on one of three backends:
`llvm` on the CPU, `triton` on a GPU, and `portable` wherever neither can run.
"""
