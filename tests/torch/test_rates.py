"""An lr that was meant for Adam warns, wherever it came from. A warm-up does not."""

import warnings

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from surestep.torch import SureStep


def set_by_hand(rate):
    return lambda optimizer, k: optimizer.param_groups[-1].update(lr=rate(k))


def scheduled(make, every=1):
    schedulers = []

    def drive(optimizer, k):
        if not k:
            schedulers.append(make(optimizer))
        elif k % every == 0:
            schedulers[-1].step()

    return drive


def warnings_of(drive, steps=400):
    x, y = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        optimizer = SureStep([{"params": [x]}, {"params": [y]}])
        for k in range(steps):
            drive(optimizer, k)
            optimizer.zero_grad()
            optimizer.backward((x * y + k).square().sum())
            optimizer.step()
    return [str(each.message) for each in seen]


@pytest.mark.parametrize(
    "drive",
    [
        set_by_hand(lambda k: 1e-3),
        set_by_hand(lambda k: np.float32(1e-3)),
        set_by_hand(lambda k: torch.tensor(1e-3)),
        # The loop sets the rate after its step, so the first step has the default.
        set_by_hand(lambda k: 1e-3 if k else 1.0),
        set_by_hand(lambda k: 1e-3 * min((k - 1) / 100, 1) if k else 1.0),
        scheduled(lambda o: lr_scheduler.CyclicLR(o, 1e-4, 1e-3, 50, cycle_momentum=False)),
        set_by_hand(lambda k: 1e-3 * min(k / 100, 1)),
        scheduled(lambda o: lr_scheduler.OneCycleLR(o, 1e-3, 400, cycle_momentum=False)),
        scheduled(lambda o: lr_scheduler.LambdaLR(o, lambda k: 1e-3)),
        scheduled(lambda o: lr_scheduler.LambdaLR(o, lambda k: 1e-3 * 0.99**k)),
    ],
)
def test_an_absolute_rate_warns_once(drive):
    (message,) = warnings_of(drive)
    assert "lr=0.001 " in message


@pytest.mark.parametrize(
    "drive",
    [
        set_by_hand(lambda k: k / 1e5),
        set_by_hand(lambda k: 0.0),
        set_by_hand(lambda k: k // 50 / 500),
        set_by_hand(lambda k: k / 1e3 if k > 100 else 0.0),
        scheduled(lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 50, eta_min=1e-6)),
        scheduled(lambda o: lr_scheduler.StepLR(o, 20)),
        scheduled(lambda o: lr_scheduler.LinearLR(o, 1.0, 1e-7, total_iters=50)),
        scheduled(lambda o: lr_scheduler.OneCycleLR(o, 1.0, 400, cycle_momentum=False)),
        scheduled(lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
        scheduled(lambda o: lr_scheduler.LinearLR(o, start_factor=0.001), every=100),
    ],
)
def test_a_warm_up_or_a_decay_does_not(drive):
    assert not warnings_of(drive)


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda o: lr_scheduler.LinearLR(o, start_factor=0.01), 0),
        (lambda o: lr_scheduler.ConstantLR(o, factor=0.01), 0),
        (lambda o: lr_scheduler.LambdaLR(o, lambda epoch: (epoch + 1) / 20), 0),
        (lambda o: lr_scheduler.LambdaLR(o, lambda epoch: 1e-3), 1),
        (lambda o: lr_scheduler.LambdaLR(o, lambda epoch: 1e-3 * 0.9**epoch), 1),
    ],
)
def test_a_scheduler_that_steps_once_a_long_epoch_is_judged_after_it_has_stepped(make, count):
    assert len(warnings_of(scheduled(make, every=350), steps=800)) == count


@pytest.mark.parametrize(
    "make",
    [
        lambda o: lr_scheduler.OneCycleLR(o, 1e-3, 100_000, cycle_momentum=False),
        lambda o: lr_scheduler.LambdaLR(o, lambda k: 1e-3 * min(k / 10, 1)),
    ],
)
def test_the_warning_does_not_wait_where_the_peak_is_plain(make):
    assert warnings_of(scheduled(make), steps=25)


@pytest.mark.parametrize(("steps_before", "count"), [(0, 1), (5, 0)])
def test_a_load_silences_only_a_run_that_may_be_late_in_its_decay(steps_before, count):
    def drive(optimizer, k):
        if k == steps_before:
            saved = optimizer.state_dict()
            saved["param_groups"][0]["lr"] = 1e-3
            optimizer.load_state_dict(saved)

    assert len(warnings_of(drive)) == count


def test_the_constructor_warns_at_once_at_the_callers_line():
    with pytest.warns(RuntimeWarning, match="multiplier") as seen:
        SureStep([torch.ones(1, requires_grad=True)], lr=1e-3)
    assert seen[0].filename == __file__


def test_a_rate_from_sgd_warns_unless_another_group_is_at_full_speed():
    def slow_down(optimizer, k):
        for group in optimizer.param_groups:
            group["lr"] = 0.05

    assert "lr=0.05 " in warnings_of(slow_down, steps=20)[0]
    assert not warnings_of(set_by_hand(lambda k: 0.05), steps=20)
    with pytest.warns(RuntimeWarning, match="lr=0.1 "):
        SureStep([torch.ones(1, requires_grad=True)], lr=0.1)
