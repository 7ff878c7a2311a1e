"""Where bfloat16 must lose nothing, and where it may be used to save time."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from surestep import torch as st
from surestep._core import Ranks
from surestep.torch._optimizers import matrices

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def started(make, dtype, steps):
    torch.manual_seed(steps)
    model = torch.nn.Linear(5, 3).to(dtype)
    return train(model, make(model.parameters()), steps)


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        optimizer.backward(model(torch.ones(5, dtype=model.weight.dtype)).square().sum())
        optimizer.step()
    return model, optimizer


def through_a_checkpoint(source, target, folder, **options):
    dcp.save(dict(zip("mo", get_state_dict(*source), strict=True)), checkpoint_id=folder)
    state = dict(zip("mo", get_state_dict(*target), strict=True))
    dcp.load(state, checkpoint_id=folder, **options)
    set_state_dict(*target, model_state_dict=state["m"], optim_state_dict=state["o"])


@pytest.mark.parametrize("make", [st.SureStep, st.SPSSafe])
def test_a_distributed_checkpoint_restores_the_exact_weights(make, tmp_path):
    source, target = (started(make, torch.bfloat16, steps) for steps in (3, 0))
    through_a_checkpoint(source, target, tmp_path)
    saved, loaded = (
        optimizer.state[model.weight]["exact"] for model, optimizer in (source, target)
    )
    assert not torch.equal(saved, source[0].weight.float())
    assert torch.equal(loaded, saved)


def test_one_of_the_averaged_weights_resumes_exactly(tmp_path):
    source, target = (started(st.SureStep, torch.bfloat16, steps) for steps in (30, 0))
    source[1].eval()
    through_a_checkpoint(source, target, tmp_path)
    for model, optimizer in source, target:
        optimizer.train()
        train(model, optimizer, 5)
    torch.testing.assert_close(
        *(each[1].state_dict()["state"] for each in (source, target)), rtol=0, atol=0
    )


@pytest.mark.parametrize("make", [st.SureStep, st.SPSSafe])
def test_one_of_mixed_types_resumes_exactly(make, tmp_path):
    def mixed(steps):
        model = torch.nn.Linear(5, 3).bfloat16()
        model.scale = torch.nn.Parameter(torch.ones(3))
        model.register_forward_hook(lambda module, _, output: output * module.scale)
        return train(model, make(model.parameters()), steps)

    source, target = mixed(3), mixed(0)
    through_a_checkpoint(source, target, tmp_path)
    ends = (train(*each, 2)[0].state_dict() for each in (source, target))
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_one_without_them_loads_in_part_and_goes_on_from_the_rounded_weights(tmp_path):
    source, target = started(st.SPSSafe, torch.bfloat16, 3), started(st.SPSSafe, torch.bfloat16, 0)
    for state in source[1].state.values():
        del state["exact"]
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    through_a_checkpoint(source, target, tmp_path, planner=planner)
    assert torch.equal(train(*source, 2)[0].weight, train(*target, 2)[0].weight)


def test_muon_multiplies_in_bfloat16_where_that_is_fast_and_finds_the_same_direction(monkeypatch):
    mean = torch.randn(24, 40, generator=torch.Generator().manual_seed(0))
    [single] = matrices.orthogonalized([mean], Ranks())
    monkeypatch.setattr(matrices, "multiplies_bfloat16", lambda device: True)
    [half] = matrices.orthogonalized([mean], Ranks())
    assert (single.dtype, half.dtype) == (torch.float32, torch.bfloat16)
    assert (half - single).norm() < 0.06 * single.norm()


@pytest.mark.parametrize("types", [(torch.float32, torch.float64), (torch.float64, torch.float32)])
def test_training_goes_on_after_the_model_changes_its_type(types):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = st.SureStep(model.parameters())
    for dtype, steps in zip(types, (10, 300), strict=True):
        model.to(dtype)
        for inputs in torch.randn(steps, 16, 3, dtype=dtype):
            optimizer.zero_grad()
            (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
    optimizer.eval()
    assert model.weight[0].tolist() == pytest.approx([1, 1, 1], abs=0.05)
