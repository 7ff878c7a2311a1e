"""Run by two ranks. Prints the name of each check that passes."""

import copy
import os
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP

from surestep import prox
from surestep import torch as st
from surestep.torch._optimizers import matrices

dist.init_process_group("gloo")
RANK = dist.get_rank()
OWN = slice(RANK, None, 2)
OPTIMIZERS = [
    st.SureStep,
    st.SPSSafe,
    st.SPSMax,
    lambda params, **options: st.IMASPSSafe(params, "smooth", **options),
    lambda params, **options: st.ProxClippedSSTMShift(
        params, 0.01, 1, 0.1, prox=prox.L1(0.01), **options
    ),
]


def network(width=7):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1)).double()


def sharded(model):
    return fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))


def batch_loss(model, k, rows):
    x = torch.randn(16, 4, generator=torch.Generator().manual_seed(k))[rows]
    x = x.to(next(model.parameters()).dtype)
    return (model(x).squeeze(1) - x.sum(1)).square().mean()


def train(model, optimizer, steps, rows=OWN, scaler=None):
    for k in steps:
        optimizer.zero_grad()
        loss = batch_loss(model, k, rows)
        if scaler is None:
            loss.backward()
            optimizer.step(**({"loss": loss} if hasattr(optimizer, "record") else {}))
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    return model


def weights(model):
    whole = (getattr(param, "full_tensor", param.detach)() for param in model.parameters())
    return torch.cat([param.detach().flatten() for param in whole])


def alone(make, steps, width=7):
    model = network(width)
    optimizer = make(model.parameters(), process_group=False)
    train(model, optimizer, steps, slice(None))
    optimizer.eval()
    return weights(model)


def assert_matches(model, expected):
    ours = weights(model)
    dist.all_gather(both := [torch.empty_like(ours) for _ in range(2)], ours)
    assert torch.equal(*both), "the replicas differ"
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-10)


def joined_batch():
    for wrap in (DDP, sharded):
        for make in OPTIMIZERS:
            optimizer = make((model := wrap(network())).parameters())
            train(model, optimizer, range(20))
            optimizer.eval()
            assert_matches(model, alone(make, range(20)))


def pretrained_shards():
    """Each rank's rows alone have light tails."""
    model = network(400)
    model[0].weight.data[:200] *= 30
    model[0].weight.data[:100] = 0
    optimizer = st.SureStep(sharded(model).parameters())
    train(model, optimizer, [0])
    assert (optimizer._statistics["pretrained"], optimizer._statistics["fresh"]) == (1600, 801)


def muon():
    def trained(wrap, rows, **options):
        torch.manual_seed(0)
        layers = nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 1)
        model = wrap(nn.Sequential(*layers).double())
        optimizer = st.SureStep(model.parameters(), direction="muon", **options)
        train(model, optimizer, range(10), rows)
        optimizer.eval()
        return model

    expected = weights(trained(lambda model: model, slice(None), process_group=False))
    for wrap in (DDP, sharded):
        assert_matches(trained(wrap, OWN), expected)


def muon_shares_its_matrices():
    for wrap in (DDP, sharded):
        model = wrap(nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(4))))
        optimizer = st.SureStep([{"params": model.parameters(), "direction": "muon"}])
        model(torch.ones(4)).sum().backward()
        with mock.patch.object(matrices, "direction", wraps=matrices.direction) as direction:
            optimizer.step()
        assert direction.call_count == 2


def one_all_reduce():
    runs = [(model := DDP(network()), make(model.parameters())) for make in OPTIMIZERS]
    for each in runs:
        train(*each, [0])
    calls, all_reduce = [], dist.all_reduce
    dist.all_reduce = lambda tensor, **options: (
        calls.append(len(tensor)),
        all_reduce(tensor, **options),
    )
    for each in runs:
        train(*each, range(1, 4))
    dist.all_reduce = all_reduce
    assert len(calls) == 3 * len(OPTIMIZERS)
    assert max(calls) <= 14


def accumulation():
    optimizer = st.SureStep((model := DDP(network())).parameters())
    for k in range(6):
        optimizer.zero_grad()
        with model.no_sync():
            optimizer.backward(batch_loss(model, k, slice(RANK, None, 4)) / 2)
        optimizer.backward(batch_loss(model, k, slice(RANK + 2, None, 4)) / 2)
        optimizer.step()
    optimizer.eval()
    assert_matches(model, alone(st.SureStep, range(6)))


def explicit_group():
    group = [dist.new_group([rank]) for rank in range(2)][RANK]
    model = DDP(network(), process_group=group)
    optimizer = st.SureStep(model.parameters(), process_group=group)
    train(model, optimizer, range(RANK, 9), slice(None))
    optimizer.eval()
    torch.testing.assert_close(weights(model), alone(st.SureStep, range(RANK, 9)))


def skipping_together():
    for wrap in (DDP, sharded):
        for make in OPTIMIZERS:
            optimizer = make((model := wrap(network())).parameters())
            train(model, optimizer, range(3))
            optimizer.step(loss=torch.nan if RANK else 1.0)
            train(model, optimizer, range(3, 6))
            optimizer.eval()
            assert optimizer.skipped_steps == 1
            assert_matches(model, alone(make, range(6)))


def distributed_checkpoint():
    def halved(model):
        return sharded(model.bfloat16())

    for wrap in (DDP, sharded, halved):
        for index, make in enumerate(OPTIMIZERS):
            path, models = f"{sys.argv[1]}/{wrap.__name__}{index}", [wrap(network()) for _ in "ab"]
            first, second = [(model, make(model.parameters())) for model in models]
            train(*first, range(4))
            dcp.save(dict(zip("mo", get_state_dict(*first), strict=True)), checkpoint_id=path)
            dcp.load(
                state := dict(zip("mo", get_state_dict(*second), strict=True)), checkpoint_id=path
            )
            set_state_dict(*second, model_state_dict=state["m"], optim_state_dict=state["o"])
            assert torch.equal(*(weights(train(*each, range(4, 8))) for each in (first, second)))


def another_world_size():
    """Two ranks hand the run to one, and that hands it back."""
    solo = [dist.new_group([rank]) for rank in range(2)][RANK]
    legs = [(sharded, None, OWN), (lambda model: model, solo, slice(None)), (sharded, None, OWN)]
    for index, make in enumerate([st.SureStep, *OPTIMIZERS[-2:]]):
        for whole in (False, True):
            options, folder = StateDictOptions(full_state_dict=whole), f"{sys.argv[1]}/{index}"
            state = None
            for leg, (wrap, group, rows) in enumerate(legs):
                pair = (model := wrap(network())), make(model.parameters(), process_group=group)
                if leg and not whole:
                    state = dict(zip("mo", get_state_dict(*pair), strict=True))
                    dcp.load(state, checkpoint_id=f"{folder}/{leg - 1}-0", process_group=group)
                if leg:
                    saved = {"model_state_dict": state["m"], "optim_state_dict": state["o"]}
                    set_state_dict(*pair, **saved, options=options)
                train(*pair, range(3 * leg, 3 * leg + 3), rows)
                state = dict(zip("mo", get_state_dict(*pair, options=options), strict=True))
                if not whole:
                    path = f"{folder}/{leg}-{0 if group is None else RANK}"
                    dcp.save(state, checkpoint_id=path, process_group=group)
                    dist.barrier()
            pair[1].eval()
            assert_matches(model, alone(make, range(9)))


def split_by_columns_and_rows(model):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return parallelize_module(model, dist.init_device_mesh("cpu", (2,)), plan)


def tensor_parallel():
    for make in OPTIMIZERS:
        optimizer = make((model := split_by_columns_and_rows(network(8))).parameters())
        train(model, optimizer, range(10), slice(None))
        optimizer.eval()
        assert_matches(model, alone(make, range(10), 8))


def two_dimensional_mesh():
    for shape in ((1, 2), (2, 1)):
        mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))
        optimizer = st.SureStep((model := fully_shard(network(), mesh=mesh)).parameters())
        train(model, optimizer, range(10))
        optimizer.eval()
        assert_matches(model, alone(st.SureStep, range(10)))


def gathered_root_sees_the_average():
    runs = []
    for model, group in ((sharded(network()), None), (network(), False)):
        optimizer, losses = st.SureStep(model.parameters(), process_group=group), []
        for k in range(3):
            train(model, optimizer, range(5 * k, 5 * k + 5), slice(None))
            for switch in (optimizer.train, optimizer.eval, optimizer.train):
                switch()
                with torch.no_grad():
                    losses.append(batch_loss(model, -1, slice(None)))
        runs.append(losses)
    torch.testing.assert_close(*runs)


def refused_shardings():
    def refused(model, optimizer, message):
        batch_loss(model, 0, OWN).backward()
        with pytest.raises(RuntimeError, match=message):
            optimizer.step(loss=1.0)

    for original in (False, True):
        model = FSDP(network(), device_id=torch.device("cpu"), use_orig_params=original)
        refused(model, st.SPSSafe(model.parameters()), "FSDP1")
    model = DDP(network())
    refused(model, ZeroRedundancyOptimizer(model.parameters(), st.SureStep), "ZeroRedundancy")
    refused(model := network(), st.SureStep(model.parameters()), "process_group=False")
    model = sharded(network())
    refused(model, st.SureStep(model.parameters(), process_group=False), "every rank")


def hook_averages_sparse_gradients():
    model = DDP(nn.Embedding(4, 2, sparse=True))
    st.ShiftedClipping(model)
    model(torch.tensor([RANK, 3])).sum().backward()
    assert model.module.weight.grad.to_dense()[:, 0].tolist() == [0.5, 0.5, 0, 1]


def hooked(bucket_cap_mb=25, **options):
    model = DDP(network(), bucket_cap_mb=bucket_cap_mb)
    return model, torch.optim.AdamW(model.parameters(), 0.01), st.ShiftedClipping(model, **options)


def hook_ignores_buckets():
    model, optimizer, hook = hooked(bucket_cap_mb=1e-5)
    assert_matches(train(model, optimizer, range(30)), weights(train(*hooked()[:2], range(30))))
    assert 0 < hook.clipped_share < 0.5


def hook_under_loss_scaling():
    scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    model, optimizer, _ = hooked(scaler=scaler)
    train(model, optimizer, range(5), scaler=scaler)
    before = scaler.get_scale()
    optimizer.zero_grad()
    scaler.scale(batch_loss(model, 0, OWN) * torch.inf).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == before / 2
    train(model, optimizer, range(5, 20), scaler=scaler)
    assert_matches(model, weights(train(*hooked()[:2], range(20))))


def hook_checkpoint():
    first, second = hooked(), hooked()
    train(*first[:2], range(9))
    dcp.save({"hook": first[2]}, checkpoint_id=f"{sys.argv[1]}/hook")
    dcp.load({"hook": second[2]}, checkpoint_id=f"{sys.argv[1]}/hook")
    for saved, fresh in zip(first[:2], second[:2], strict=True):
        fresh.load_state_dict(copy.deepcopy(saved.state_dict()))
    assert torch.equal(*(weights(train(*each[:2], range(9, 20))) for each in (first, second)))


def hook_removes_an_outlier():
    model, optimizer, _ = hooked()
    train(model, optimizer, range(20))
    optimizer.zero_grad()
    (batch_loss(model, 0, OWN) * (1e9 if RANK else 1)).backward()
    assert max(param.grad.norm() for param in model.parameters()) < 20


for check in sys.argv[2:]:
    globals()[check]()
    if RANK == 0:
        print(check, flush=True)
# Gloo's threads, which live while the group has a reference, can abort Python's shutdown.
os._exit(0)
