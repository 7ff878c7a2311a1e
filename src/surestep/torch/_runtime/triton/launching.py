"""Writing symbols as Triton, making kernels of that, and getting the host's numbers to them."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs

import functools
import hashlib
import linecache
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from surestep.torch._runtime.graphs import capturing
from surestep.torch._runtime.tracing import Symbol

# Any other operation is written between its operands.
_EXPRESSIONS = {
    **{name: f"tl.{name}({{}})" for name in ("abs", "floor", "sqrt")},
    "negate": "-{}",
    "power": "power({}, {})",
    "round": "{}.to(STORED).to(FLOAT)",
    "where": "tl.where({}, {}, {})",
}
_WORDS = 64


@triton.jit
def power(base, exponent):
    size = tl.where(exponent == 0, 1.0, tl.exp(exponent * tl.log(tl.abs(base))))
    parity = exponent - 2 * tl.floor(exponent / 2)
    signed = tl.where(parity == 0, size, tl.where(parity == 1, -size, float("nan")))
    return tl.where(base < 0, signed, size)


@triton.jit
def total(start, count):
    sums = tl.full((1024,), 0, tl.float64)
    for first in range(0, count.to(tl.int32), 1024):
        within = first + tl.arange(0, 1024)
        sums += tl.load(start + within, within < count, 0.0)
    return tl.sum(sums)


def statements(
    symbols: Sequence[Symbol], leaf: Callable[[Symbol], str], prefix: str = "v"
) -> tuple[list[str], dict[Symbol, str]]:
    """Return lines that compute the symbols, and their names. `leaf` writes inputs and numbers."""
    lines, names = [], {symbol: f"{prefix}{k}" for k, symbol in enumerate(symbols)}
    for symbol in symbols:
        operation, operands = symbol.operation, [names[each] for each in symbol.operands]
        if operation == "view":
            text = f"{operands[0]}.to({symbol.kind.upper()}, bitcast=True)"
        elif operands:
            text = _EXPRESSIONS.get(operation, f"{{}} {operation} {{}}").format(*operands)
        else:
            text = leaf(symbol)
        lines.append(f"{names[symbol]} = {text}")
    return lines, names


def define(name: str, parameters: Sequence[str], body: Iterable[str]) -> Any:
    """Return a kernel. No argument's value or alignment makes Triton compile it again."""
    return _defined(name, tuple(parameters), "\n    ".join(body))


@functools.cache
def _defined(name: str, parameters: tuple[str, ...], body: str) -> Any:
    source = f"def {name}({', '.join(parameters)}):\n    {body}\n"
    path = f"<surestep {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    # Triton compiles a function's source, which it finds here.
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec"), scope := dict(globals()))
    names = [each.partition(":")[0] for each in parameters]
    return triton.jit(scope[name], do_not_specialize=names)


def launch(kernel: Any, device: torch.device, programs: int, *arguments: Any, warps: int) -> None:
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        if programs:
            # Unfused, a value rounds as it does in every other kernel and backend.
            kernel[(programs,)](*arguments, num_warps=warps, enable_fp_fusion=False)


def upload(device: torch.device, words: Sequence[int]) -> torch.Tensor:
    """Return these 64-bit integers as a vector on the device, without waiting for it."""
    if not capturing():
        host = torch.tensor(
            words, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda"
        )
        return host.to(device, non_blocking=True)
    # A graph would read the host's memory again at each replay, but it keeps a kernel's arguments.
    names, padded = [f"word{k}" for k in range(_WORDS)], [*words, *[0] * (-len(words) % _WORDS)]
    body = (f"tl.store(out + {k}, {name}.to(tl.int64))" for k, name in enumerate(names))
    write = define("write", ["out", *(f"{name}: tl.int64" for name in names)], body)
    vector = torch.empty(len(padded), dtype=torch.int64, device=device)
    for start in range(0, len(padded), _WORDS):
        launch(write, device, 1, vector[start:], *padded[start : start + _WORDS], warps=1)
    return vector[: len(words)]
