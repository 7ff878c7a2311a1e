import pytest
import torch
from torch import nn

from surestep.torch import refresh_batch_norm

INPUTS = [torch.tensor([[k], [k + 2.0]]) for k in range(9)]


@pytest.mark.parametrize("pack", [lambda x: x, lambda x: (x, None), lambda x: {"input": x}])
def test_statistics_are_the_mean_over_the_first_batches(pack):
    model = nn.BatchNorm1d(1).eval()
    refresh_batch_norm(model, map(pack, INPUTS), count=3)
    assert (model.running_mean.item(), model.running_var.item()) == pytest.approx((2, 2))
    assert (model.training, model.momentum) == (False, 0.1)


@pytest.mark.parametrize("evaluating", [False, True])
def test_a_frozen_layer_keeps_its_statistics_and_uses_them(evaluating):
    model = nn.Sequential(nn.BatchNorm1d(1), nn.BatchNorm1d(1)).train(not evaluating)
    model[0].eval().requires_grad_(not evaluating)
    refresh_batch_norm(model, INPUTS)
    assert [layer.running_mean.item() for layer in model] == pytest.approx([0, 5], abs=1e-3)
    assert [layer.training for layer in model] == [False, not evaluating]


def test_a_layer_that_does_not_run_keeps_its_statistics():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.BatchNorm1d(1))
    model.forward = model[0].forward
    model[1].running_mean.fill_(7)
    refresh_batch_norm(model, INPUTS)
    assert [layer.running_mean.item() for layer in model] == pytest.approx([5, 7])


def test_a_bad_batch_loses_nothing():
    model = nn.BatchNorm1d(1)
    model.running_mean.fill_(7)
    with pytest.raises(TypeError, match="label"):
        refresh_batch_norm(model, [INPUTS[0], {"input": INPUTS[1], "label": 1}])
    assert (model.running_mean.item(), model.momentum) == (7, 0.1)
