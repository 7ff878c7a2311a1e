"""Data-parallel training with per-rank clipping, which survives the loss of a rank.

torchrun --standalone --nproc-per-node 2 --max-restarts 1 examples/distributed.py CHECKPOINT_FOLDER
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from surestep.torch import ShiftedClipping, SureStep

STEPS, STEPS_PER_CHECKPOINT = 200, 50


def join_group():
    # A restarted job finds its predecessor's keys in torchrun's store, so each attempt has its own.
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)


def batch(step):
    """Each rank has its own region of the inputs. The labels' noise has heavy tails."""
    torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
    x = torch.randn(32, 4) + dist.get_rank()
    return x, x.sum(1, keepdim=True) + torch.distributions.StudentT(3.0).sample((32, 1))


def main(folder):
    join_group()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1))
    model = nn.parallel.DistributedDataParallel(network)
    hook, optimizer = ShiftedClipping(model), SureStep(model.parameters())

    def state():
        weights, optimizer_state = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": optimizer_state, "hook": hook}

    # The metadata file is written last, so it marks a checkpoint as whole.
    start = max((int(path.parent.name) for path in folder.glob("*/.metadata")), default=0)
    if start:
        dcp.load(saved := state(), checkpoint_id=folder / str(start))
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
    for step in range(start + 1, STEPS + 1):
        x, y = batch(step)
        optimizer.zero_grad()
        optimizer.backward(nn.functional.mse_loss(model(x), y))
        optimizer.step()
        if step % STEPS_PER_CHECKPOINT == 0:
            dcp.save(state(), checkpoint_id=folder / str(step))

    optimizer.eval()
    if dist.get_rank() == 0:
        print(
            f"From step {start}. Predicts, for a true value of 4: {network(torch.ones(4)).item()!r}"
        )
    dist.barrier()  # Gloo threads that are still busy can abort Python's shutdown.
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
