"""The time of `step()` over fused AdamW's, on one CPU thread or on a GPU.

Usage: python benchmarks/torch_step_time.py [--device cuda]
"""

import argparse
import statistics
import time

import torch

from surestep.torch import IMASPSSafe, SPSSafe, SureStep

SHAPES = {"65 x 4,160": (65, 4160, 200), "148 x 170,000": (148, 170_000, 25)}


def stepper(kind, count, size, device, dtype=torch.float32):
    """Return a function that takes a step of its own copy of the model."""
    params = [torch.randn(size, device=device, dtype=dtype).requires_grad_() for _ in range(count)]
    for param in params:
        param.grad = torch.randn_like(param)
    if kind is torch.optim.AdamW:
        return kind(params, fused=True).step
    optimizer, loss = kind(params), torch.ones((), device=device)
    return lambda: optimizer.step(loss=loss)


def seconds(step, device):
    synchronize = getattr(torch, torch.device(device).type).synchronize
    synchronize()
    started = time.perf_counter()
    step()
    synchronize()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    kinds = torch.optim.AdamW, SPSSafe, IMASPSSafe, SureStep
    print("| tensors | fused AdamW, ms | SPSSafe | IMASPSSafe | SureStep | SureStep, bfloat16 |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (count, size, repeats) in SHAPES.items():
        steps = [stepper(kind, count, size, device) for kind in kinds]
        steps.append(stepper(SureStep, count, size, device, torch.bfloat16))
        # The optimizers take turns, so that a busy machine slows them alike.
        rounds = [[seconds(step, device) for step in steps] for _ in range(repeats)][3:]
        adam, *ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {1e3 * adam:.2f} | {' | '.join(f'{t / adam:.2f}' for t in ours)} |")


if __name__ == "__main__":
    main()
