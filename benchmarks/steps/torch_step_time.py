"""The time of `step()` over that of PyTorch's Adam, on one CPU thread or on a GPU.

Each figure is the median of three runs. The baseline is fused AdamW, or SparseAdam for the table.

Usage: python benchmarks/steps/torch_step_time.py [--device cuda] [MODEL ...]
"""

import argparse
import time
from functools import partial
from statistics import median

import torch

from surestep.torch import IMASPSSafe, SPSSafe, SureStep

RUNS, WARM_UP = 3, 3
COLUMNS = {
    "SPSSafe": (SPSSafe, torch.float32),
    "IMASPSSafe": (IMASPSSafe, torch.float32),
    "SureStep": (SureStep, torch.float32),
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
    "small": ([(4160,)] * 65, 200),
    "ResNet-50": (resnet50(), 15),
    "GPT-2 small": (gpt2_small(), 7),
    # Rank 8, on the queries and values of 32 layers of width 4,096.
    "LoRA": ([(8, 4096), (4096, 8)] * 64, 50),
    "sparse table": ([(1_000_000, 32)], 15),
}


def gradient(param, sparse):
    if not sparse:
        return torch.randn_like(param)
    rows = torch.randint(len(param), (1, TOUCHED_ROWS), device=param.device)
    values = torch.randn_like(param[:TOUCHED_ROWS])
    return torch.sparse_coo_tensor(rows, values, param.shape, check_invariants=True)


def timer(kind, dtype, shapes, sparse, device):
    """Return a function that times a step of its own copy of the model."""
    params = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
    optimizer = kind([param.requires_grad_() for param in params])
    given = {"loss": torch.ones((), device=device)} if hasattr(optimizer, "record") else {}
    synchronize = getattr(torch, torch.device(device).type).synchronize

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


def run(baseline, other, steps):
    """Return the baseline's seconds and the other's ratio. Turns even out a busy machine."""
    rounds = [(baseline(), other()) for _ in range(WARM_UP + steps)][WARM_UP:]
    theirs, ours = map(median, zip(*rounds, strict=True))
    return theirs, ours / theirs


def row(name, device):
    (shapes, steps), sparse = MODELS[name], name == "sparse table"
    adam = torch.optim.SparseAdam if sparse else partial(torch.optim.AdamW, fused=True)
    baseline, seconds, ratios = timer(adam, torch.float32, shapes, sparse, device), [], []
    for kind, dtype in COLUMNS.values():
        runs = [
            run(baseline, timer(kind, dtype, shapes, sparse, device), steps) for _ in range(RUNS)
        ]
        seconds += [theirs for theirs, _ in runs]
        ratios.append(f"{median(ratio for _, ratio in runs):.2f}")
    size = sum(torch.Size(shape).numel() for shape in shapes)
    return [name, str(len(shapes)), f"{size / 1e6:.1f}M", f"{1e3 * median(seconds):.2f}", *ratios]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of: {', '.join(MODELS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - MODELS.keys():
        parser.error(f"no model is called {unknown.pop()}")
    torch.set_num_threads(1)
    print("|", " | ".join(["model", "tensors", "values", "Adam, ms", *COLUMNS]), "|")
    print("|---|" + "--:|" * (3 + len(COLUMNS)))
    for name in arguments.models or MODELS:
        print("|", " | ".join(row(name, arguments.device)), "|", flush=True)


if __name__ == "__main__":
    main()
