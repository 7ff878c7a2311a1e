"""The time of `step()` over that of PyTorch's fused AdamW, on one CPU thread or on a GPU.

Usage: python benchmarks/steps/torch_step_time.py [--device cuda] [--portable] [MODEL ...]

Each figure is a ratio of medians, over steps that take turns. The baseline is in float32, and for
the sparse table it is SparseAdam. "Python" has GPT-2's count of tensors with one value each, which
leaves only the host's work. "Python, Triton" does all of the host's work for a GPU but the launch
itself, with no GPU.
"""

import argparse
import time
from functools import partial
from statistics import median
from types import SimpleNamespace

import torch

from surestep.torch import IMASPSSafe, SPSSafe, SureStep
from surestep.torch._runtime import backends

WARM_UP = 3
COLUMNS = {
    "SPSSafe": (SPSSafe, torch.float32),
    "IMASPSSafe": (IMASPSSafe, torch.float32),
    "SureStep": (SureStep, torch.float32),
    "IMASPSSafe, bfloat16": (IMASPSSafe, torch.bfloat16),
    "SureStep, bfloat16": (SureStep, torch.bfloat16),
}
TOUCHED_ROWS = 1024


def gpt2_small(width=768):
    def linear(inputs, outputs):
        return [(inputs * width, outputs * width), (outputs * width,)]

    norm = [(width,)] * 2
    layer = norm + linear(1, 3) + linear(1, 1) + norm + linear(1, 4) + linear(4, 1)
    return [(50257, width), (1024, width), *layer * 12, *norm]


def resnet50():
    def convolution(inputs, outputs, size):
        return [(outputs, inputs, size, size), (outputs,), (outputs,)]

    shapes, inputs = convolution(3, 64, 7), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        shapes += convolution(inputs, 4 * width, 1)
        for _ in range(blocks):
            shapes += convolution(inputs, width, 1) + convolution(width, width, 3)
            shapes += convolution(width, inputs := 4 * width, 1)
    return [*shapes, (1000, 2048), (1000,)]


# Each model's shapes, and the steps in a run.
MODELS = {
    "small": ([(4160,)] * 65, 300),
    # Rank 8, on the queries and values of 32 layers of width 4,096.
    "LoRA": ([(8, 4096), (4096, 8)] * 64, 50),
    "ResNet-50": (resnet50(), 15),
    "GPT-2 small": (gpt2_small(), 7),
    "sparse table": ([(1_000_000, 32)], 9),
    "Python": ([(1,)] * 148, 300),
    # Last, since nothing runs after it.
    "Python, Triton": ([(1,)] * 148, 300),
}


def stop_short_of_launching():
    """Take the GPU's path on the CPU: Triton builds for an H100, and binds a call's arguments."""
    import triton
    from triton.backends.compiler import GPUTarget

    target, run = GPUTarget("cuda", 90, 32), triton.JITFunction.run
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    triton.JITFunction.run = lambda *given, warmup, **options: run(*given, warmup=True, **options)
    backends.runs_triton = lambda device: True


def gradient(param, sparse):
    if not sparse:
        return param.detach().clone()
    rows = torch.randint(len(param), (1, TOUCHED_ROWS), device=param.device)
    values = torch.randn_like(param[:TOUCHED_ROWS])
    return torch.sparse_coo_tensor(rows, values, param.shape, check_invariants=True)


def timer(kind, dtype, weights, sparse):
    """Return a function that times a step of its own copy of the model."""
    params, device = [each.to(dtype, copy=True) for each in weights], weights[0].device
    optimizer = kind([param.requires_grad_() for param in params])
    given = {"loss": torch.ones((), device=device)} if hasattr(optimizer, "record") else {}
    synchronize = torch.get_device_module(device).synchronize

    def seconds():
        for param in params:
            # The same rows would stay in the cache.
            if sparse or param.grad is None:
                param.grad = gradient(param, sparse)
        synchronize()
        started = time.perf_counter()
        optimizer.step(**given)
        synchronize()
        return time.perf_counter() - started

    return seconds


def compared(baseline, other, steps):
    """Return the baseline's seconds and the other's ratio. Turns even out a busy machine."""
    rounds = [(baseline(), other()) for _ in range(WARM_UP + steps)][WARM_UP:]
    theirs, ours = map(median, zip(*rounds, strict=True))
    return theirs, ours / theirs


def row(name, device):
    (shapes, steps), sparse = MODELS[name], name == "sparse table"
    if name == "Python, Triton" and device == "cpu":
        stop_short_of_launching()
    weights = [torch.randn(shape, device=device) for shape in shapes]
    adam = torch.optim.SparseAdam if sparse else partial(torch.optim.AdamW, fused=True)
    baseline = timer(adam, torch.float32, weights, sparse)
    runs = [compared(baseline, timer(*each, weights, sparse), steps) for each in COLUMNS.values()]
    size, seconds = sum(each.numel() for each in weights), median(run[0] for run in runs)
    ratios = (f"{ratio:.2f}" for _, ratio in runs)
    return [name, str(len(shapes)), f"{size / 1e6:.1f}M", f"{1e3 * seconds:.2f}", *ratios]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--portable", action="store_true", help="use no compiled backend")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of: {'; '.join(MODELS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - MODELS.keys():
        parser.error(f"no model is called {unknown.pop()}")
    if arguments.portable:
        backends.compiled_backend = lambda device, dtype: None
    torch.set_num_threads(1)
    print("|", " | ".join(["model", "tensors", "values", "Adam, ms", *COLUMNS]), "|")
    print("|---|" + "--:|" * (3 + len(COLUMNS)))
    for name in (name for name in MODELS if name in (arguments.models or MODELS)):
        print("|", " | ".join(row(name, arguments.device)), "|", flush=True)


if __name__ == "__main__":
    main()
