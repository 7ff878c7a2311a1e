"""Checkpoints of each released format must keep loading. Never regenerate a fixture."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from surestep import methods, prox
from surestep import torch as st

FIXTURES = Path(__file__).parent / "fixtures"
SHIFT = 0.1, lambda k: 1.0, 0.5
OPTIMIZERS = {
    "SureStep": st.SureStep,
    "SPSSafe": lambda params: st.SPSSafe(params, "smooth"),
    "IMASPSSafe": lambda params: st.IMASPSSafe(params, averaging="growing"),
    "SPSMax": lambda params: st.SPSMax(params, batches_per_epoch=5),
    "SGDShift": lambda params: st.ProxClippedSGDShift(params, *SHIFT, prox=prox.L1(0.1)),
    "SSTMShift": lambda params: st.ProxClippedSSTMShift(params, *SHIFT),
    "SEGShift": lambda params: st.ProxClippedSEGShift(params, *SHIFT),
}


def take_steps(x, optimizer, count):
    for _ in range(count):
        optimizer.zero_grad()
        optimizer.backward((x - torch.arange(3)).pow(4).sum() + 1)
        optimizer.step()


def loaded(name):
    """The fixture has x and the optimizer after 5 steps and eval(), and x after 3 more."""
    saved = torch.load(FIXTURES / "optimizers-v1.pt", weights_only=True)[name]
    x = saved["x"].clone().requires_grad_()
    optimizer = OPTIMIZERS[name]([x])
    optimizer.load_state_dict(saved["optimizer"])
    return saved, x, optimizer


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_format_1_loads_whole(name):
    saved, x, optimizer = loaded(name)
    found, stored = optimizer.state_dict(), saved["optimizer"]
    assert found["param_groups"] == stored["param_groups"]
    torch.testing.assert_close(found["state"], stored["state"], rtol=0, atol=0)
    optimizer.train()
    assert torch.equal(x, stored["state"].get(0, {}).get("training", saved["x"]))
    take_steps(x, optimizer, 3)
    assert (optimizer.param_groups[0]["statistics"]["steps"], optimizer.skipped_steps) == (8, 0)


# SureStep may improve, so only the papers' methods have a trajectory to keep to.
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "SureStep"])
def test_the_papers_methods_resume_from_format_1(name):
    saved, x, optimizer = loaded(name)
    optimizer.train()
    take_steps(x, optimizer, 3)
    torch.testing.assert_close(x.detach(), saved["later"])


def test_surestep_goes_on_from_format_1_to_the_minimum():
    saved, x, optimizer = loaded("SureStep")
    take_steps(x, optimizer, 1)
    optimizer.eval()
    torch.testing.assert_close(x, saved["x"], rtol=0, atol=0.01)
    optimizer.train()
    take_steps(x, optimizer, 300)
    optimizer.eval()
    assert x.tolist() == pytest.approx([0, 1, 2], abs=0.1)


def test_a_new_surestep_asks_a_distributed_checkpoint_for_the_keys_of_format_1():
    [stored] = loaded("SureStep")[0]["optimizer"]["param_groups"]
    [fresh] = st.SureStep([torch.ones(1, requires_grad=True)]).state_dict()["param_groups"]
    assert (fresh.keys(), fresh["statistics"].keys()) == (
        stored.keys(),
        stored["statistics"].keys(),
    )


@pytest.mark.parametrize("direction", ["adam", "muon"])
def test_format_2_loads_whole(direction):
    """The fixture has three square matrices and their optimizer, after 5 steps."""
    saved = torch.load(FIXTURES / "sure-step-v2.pt", weights_only=True)[direction]
    params = [each.clone().requires_grad_() for each in saved["params"]]
    optimizer = st.SureStep(params, direction=direction)
    optimizer.load_state_dict(saved["optimizer"])
    found = optimizer.state_dict()
    assert found["param_groups"] == saved["optimizer"]["param_groups"]
    torch.testing.assert_close(found["state"], saved["optimizer"]["state"], rtol=0, atol=0)
    optimizer.eval()
    torch.testing.assert_close(params, saved["averaged"])


def matrices(version, direction):
    """Return a fixture, and three new matrices and their optimizer to load it into."""
    saved = torch.load(FIXTURES / f"sure-step-v{version}.pt", weights_only=True)[direction]
    model = torch.nn.ParameterList([torch.zeros_like(each) for each in saved["params"]])
    return saved, model, st.SureStep(model.parameters(), direction=direction)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("direction", ["adam", "muon"])
@pytest.mark.parametrize("distributed", [False, True])
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_surestep_keeps_its_average_and_its_step(version, direction, distributed, tmp_path):
    saved, model, optimizer = matrices(version, direction)
    state = saved["optimizer"]
    if distributed:
        state = through_a_distributed_checkpoint(state, model, optimizer, tmp_path)
    optimizer.load_state_dict(state)
    # The model may be loaded second.
    model.load_state_dict({str(k): each for k, each in enumerate(saved["params"])})
    with optimizer.averaged():
        torch.testing.assert_close(list(model), saved["averaged"])
    assert optimizer.state_dict()["param_groups"][0]["format"] == "SureStep/3"
    step, norm = optimizer.step_size, optimizer.gradient_norm
    for param in model:
        param.grad = torch.full_like(param, norm / (3 * param.numel()) ** 0.5)
    optimizer.step()
    assert 0.5 < optimizer.step_size / step < 2


def through_a_distributed_checkpoint(state, model, optimizer, folder):
    """Save the state, and read it into what a new optimizer asks for."""
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

    get_optimizer_state_dict(model, optimizer)
    checkpoint.save({"optimizer": state}, checkpoint_id=folder)
    checkpoint.load({"optimizer": (asked := optimizer.state_dict())}, checkpoint_id=folder)
    return asked


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_format_1_resumes_from_a_distributed_checkpoint_of_its_averaged_weights(tmp_path):
    saved, x, _ = loaded("SureStep")
    model = torch.nn.ParameterList([x])
    optimizer = st.SureStep(model.parameters())
    state = through_a_distributed_checkpoint(saved["optimizer"], model, optimizer, tmp_path)
    optimizer.load_state_dict(state)
    optimizer.train()
    training = saved["optimizer"]["state"][0]["training"]
    torch.testing.assert_close(model[0].detach(), training, rtol=1e-12, atol=0)
    optimizer.eval()
    torch.testing.assert_close(model[0].detach(), saved["x"], rtol=1e-12, atol=0)


def test_whole_objects_pickled_under_their_first_module_names_open():
    stored = pickle.loads((FIXTURES / "objects-v1.pickle").read_bytes())
    assert stored["methods"] == [methods.AutoShift(), methods.SPSSafe(2.0), methods.ProxSGD(0.1)]
    for optimizer in map(pickle.loads, stored["optimizers"]):
        take_steps(*optimizer.param_groups[0]["params"], optimizer, 2)
        assert optimizer.param_groups[0]["statistics"]["steps"] == 5


def test_the_hooks_format_1_loads():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        hook = st.ShiftedClipping(model)
        hook.load_state_dict(torch.load(FIXTURES / "hook-v1.pt", weights_only=True))
        model(torch.tensor([1e6])).backward()
    finally:
        torch.distributed.destroy_process_group()
    # The saved shift is 2 and its typical difference 1, after 1,500 steps: the level is 1.5 * 2.
    assert model.module.weight.grad.item() == pytest.approx(5)


def test_the_wrong_checkpoint_is_refused_and_changes_nothing():
    x = torch.ones(3, requires_grad=True)
    optimizer = st.SureStep([x])
    take_steps(x, optimizer, 2)
    before, newer = optimizer.state_dict(), optimizer.state_dict()
    newer["param_groups"][0]["format"] = "SureStep/4"
    for target, checkpoint, message in [
        (optimizer, newer, "upgrade surestep"),
        (optimizer, st.SPSSafe([x]).state_dict(), "from SPSSafe"),
        (optimizer, torch.optim.AdamW([x]).state_dict(), "not SureStep"),
        (st.SureStep([torch.ones(4, requires_grad=True)]), before, r"shape \(4,\)"),
        (st.ProxClippedSGDShift([x], *SHIFT), OPTIMIZERS["SGDShift"]([x]).state_dict(), "prox"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.load_state_dict(checkpoint)
    assert optimizer.state_dict()["param_groups"] == before["param_groups"]


@pytest.mark.parametrize("name", ["SureStep", "IMASPSSafe", "SGDShift", "SSTMShift"])
def test_clearing_the_state_is_starting_again(name):
    x = torch.ones(3, requires_grad=True)
    take_steps(x, optimizer := OPTIMIZERS[name]([x]), 20)
    optimizer.state.clear()
    y = x.detach().clone().requires_grad_()
    take_steps(x, optimizer, 5)
    take_steps(y, OPTIMIZERS[name]([y]), 5)
    assert torch.equal(x, y)


def test_numpy_options_do_not_break_weights_only(tmp_path):
    optimizer = st.SureStep([torch.ones(1, requires_grad=True)], lr=np.float64(0.5))
    torch.save(optimizer.state_dict(), tmp_path / "a.pt")
    assert torch.load(tmp_path / "a.pt", weights_only=True)["param_groups"][0]["lr"] == 0.5
