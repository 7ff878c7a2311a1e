"""Making kernels from source, launching them, and getting the host's numbers to them."""

import functools
import hashlib
import linecache
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import triton

from surestep.torch._runtime.graphs import capturing
from surestep.torch._runtime.triton import kernels

_WORDS = 64


def define(name: str, parameters: Sequence[str], body: Iterable[str], **options: Any) -> Any:
    """Return a Triton function, which can use the names in `kernels`."""
    text = "\n    ".join([f"({', '.join(parameters)}):", *body]) + "\n"
    # Some of Triton's caches know a function that is passed as an argument only by its name.
    name += "_" + hashlib.sha256(text.encode()).hexdigest()[:12]
    source, path, scope = f"def {name}{text}", f"<surestep {name}>", dict(vars(kernels))
    # Triton compiles a function's source, which it finds here.
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec"), scope)
    return triton.jit(scope[name], **options)


def launch(kernel: Any, device: torch.device, programs: int, *values: Any, **options: Any) -> None:
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        if programs:
            # Unfused, a value rounds alike in each kernel that computes it.
            kernel[(programs,)](*values, **options, enable_fp_fusion=False)


def upload(device: torch.device, words: tuple[int, ...]) -> torch.Tensor:
    """Return a vector that starts with these 64-bit integers, and which nothing may change.

    They travel as a kernel's arguments. A copy would either wait for the device, or need pinned
    memory, which a graph reads again at each replay.
    """
    # A graph must own what it reads, and what it makes has no values until it is replayed.
    if capturing():
        return _written(device, words)
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    return _kept(stream, device, words)


@functools.lru_cache(maxsize=1024)
def _kept(_stream: int | None, device: torch.device, words: tuple[int, ...]) -> torch.Tensor:
    """Most addresses and numbers are the last step's. Another stream could read them too soon."""
    return _written(device, words)


def _written(device: torch.device, words: tuple[int, ...]) -> torch.Tensor:
    words += (0,) * (-len(words) % _WORDS)
    vector = torch.empty(len(words), dtype=torch.int64, device=device)
    for start in range(0, len(words), _WORDS):
        part = slice(start, start + _WORDS)
        launch(_writer(), device, 1, vector[part], *words[part], num_warps=1)
    return vector


@functools.cache
def _writer() -> Any:
    names = [f"word{k}" for k in range(_WORDS)]
    parameters = ["out", *(f"{name}: tl.int64" for name in names)]
    body = (f"tl.store(out + {k}, {name}.to(tl.int64))" for k, name in enumerate(names))
    return define("write", parameters, body, do_not_specialize=names)
