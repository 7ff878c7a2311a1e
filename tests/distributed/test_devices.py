"""Tensors go to a device that the process group serves."""

import pytest
import torch
import torch.distributed as dist

from surestep import torch as st
from surestep._core import Ranks

CPU, THIRD_GPU = torch.device("cpu"), torch.device("cuda", 2)


@pytest.fixture
def group_with():
    def start(backend):
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        return dist.group.WORLD

    yield start
    dist.destroy_process_group()


def test_a_group_without_the_cpu_gets_the_models_gpu(group_with):
    group = group_with("cuda:gloo")
    with pytest.raises(RuntimeError, match="cpu"):
        dist.all_reduce(torch.ones(1))
    assert Ranks(group, THIRD_GPU).device_for(CPU) == THIRD_GPU
    assert Ranks(group).device_for(THIRD_GPU) == THIRD_GPU
    assert Ranks(group).device_for(CPU) == torch.device("cuda", 0)
    group.bound_device_id = THIRD_GPU
    assert Ranks(group).device_for(CPU) == THIRD_GPU


def test_a_group_with_the_cpu_takes_there_what_it_cannot_serve(group_with):
    ranks = Ranks(group_with("gloo"), THIRD_GPU)
    assert ranks.device_for(CPU) == ranks.device_for(torch.device("mps")) == CPU


def test_an_optimizers_first_exchange_is_on_its_parameters_device(group_with, monkeypatch):
    group_with("cuda:gloo")
    seen = []
    monkeypatch.setattr(
        "surestep.torch._optimizers.base.check_sharding", lambda _, ranks: seen.append(ranks.device)
    )
    x = torch.ones(2, device="meta", requires_grad=True)
    x.grad = torch.ones_like(x)
    st.SPSSafe([x]).step(loss=1.0)
    assert seen == [x.device]
