"""The manners and faults that every optimizer must handle, on both ways of running a pass."""

import copy
import io
from functools import partial
from itertools import product

import pytest
import torch
from torch import nn

from surestep import prox
from surestep import torch as st
from surestep.torch._runtime import llvm

SHIFT = {"step": 0.05, "clip": 1.0, "shift_rate": 0.1, "prox": prox.L1(1e-3)}
POLYAK = {
    "SureStep": st.SureStep,
    "SPSSafe": st.SPSSafe,
    "IMASPSSafe": partial(st.IMASPSSafe, safeguard="smooth", averaging="growing"),
    "SPSMax": partial(st.SPSMax, cap=0.1, batches_per_epoch=10),
}
OPTIMIZERS = POLYAK | {
    "SGDShift": partial(st.ProxClippedSGDShift, **SHIFT),
    "SSTMShift": partial(st.ProxClippedSSTMShift, **SHIFT | {"step": lambda k: 0.05 / (k + 2)}),
    "SEGShift": partial(st.ProxClippedSEGShift, **SHIFT),
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
every_polyak = pytest.mark.parametrize("make", POLYAK.values(), ids=POLYAK)


@pytest.fixture(params=["compiled", "device"])
def either_path(request, use):
    use(request.param)


def network(dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).to(dtype)


def batch_loss(model, k, part=slice(None)):
    x = torch.randn(16, 4, generator=torch.Generator().manual_seed(k))[part]
    like = next(model.parameters())
    return (model(x.to(like)).squeeze(1) - x.sum(1).to(like)).square().mean()


def train(model, optimizer, steps):
    for k in steps:
        optimizer.zero_grad()
        loss = batch_loss(model, k)
        loss.backward()
        optimizer.step(loss=loss)


def started(make, steps=5, dtype=torch.float64, **options):
    model = network(dtype)
    optimizer = make(model.parameters(), **options)
    train(model, optimizer, range(steps))
    return model, optimizer


def weights(model):
    return torch.cat([param.detach().flatten() for param in model.parameters()])


def assert_same(first, second, tolerance=0.0):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)


@every_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_it_learns_in_every_precision(make, dtype):
    model, optimizer = started(make, 150, dtype)
    optimizer.eval()
    assert batch_loss(model, -1) < 0.15 * batch_loss(network(), -1)
    assert optimizer.gradient_norm > 0


@every_optimizer
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.usefixtures("either_path")
@pytest.mark.filterwarnings("ignore:lr=0.02")
def test_half_precision_weights_are_the_rounded_path_of_single_ones(make, dtype):
    gradients = torch.randn(40, 50, generator=torch.Generator().manual_seed(0)).to(dtype)
    start = torch.linspace(2, 3, 50).to(dtype)
    half, single = (start.to(each, copy=True).requires_grad_() for each in (dtype, torch.float32))
    for x in (half, single):
        # Each step is far below the spacing of the numbers near 2.
        optimizer = make([x], lr=0.02)
        for gradient in gradients:
            x.grad = (0.125 * gradient + 0.25).to(x.dtype)
            optimizer.step(loss=0.1)
        optimizer.eval()
    torch.testing.assert_close(half, single.to(dtype), rtol=0, atol=0)


@pytest.mark.usefixtures("either_path")
def test_an_edit_of_a_half_precision_weight_overrides_its_exact_value():
    x = torch.full((2,), 2.0, dtype=torch.bfloat16, requires_grad=True)
    optimizer = st.ProxClippedSGDShift([x], step=2**-10, clip=10, shift_rate=0)
    for k in range(256):
        x.grad = torch.ones_like(x)
        optimizer.step()
        if k == 127:
            x.data[0] = 1
    assert x.tolist() == [0.875, 1.75]


@every_optimizer
def test_a_step_reads_nothing_back(make):
    model = network(torch.float32).to("meta")
    optimizer = make(model.parameters(), weight_decay=0.1)
    train(model, optimizer, range(3))
    assert optimizer.param_groups[0]["statistics"]["step_size"].is_meta


@every_optimizer
def test_closures_and_accumulation_equal_a_plain_step(make):
    with_closure, accumulating = network(), network()
    first, second = make(with_closure.parameters()), make(accumulating.parameters())
    for k in range(5):

        def closure(k=k):
            first.zero_grad()
            loss = batch_loss(with_closure, k)
            loss.backward()
            return loss

        assert first.step(closure) > 0
        second.backward(batch_loss(accumulating, 99))  # As if a GradScaler had skipped its step.
        accumulating.zero_grad()
        for quarter in range(4):
            second.backward(batch_loss(accumulating, k, slice(quarter, None, 4)) / 4)
        second.step()
        accumulating.zero_grad()
    assert_same(with_closure, started(make)[0])
    assert_same(accumulating, with_closure, 1e-12)


@every_polyak
def test_no_loss_is_an_error_that_shows_the_fix(make):
    _, optimizer = started(make, lower_bound=0.0)
    with pytest.raises(RuntimeError, match=r"optimizer.step\(loss=loss\)"):
        optimizer.step()
    with pytest.raises(ValueError, match="one number"):
        optimizer.step(loss=torch.ones(3))


@every_optimizer
def test_lr_multiplies_each_groups_step_and_schedulers_drive_it(make):
    def first_move(lr):
        model = network()
        groups = [{"params": model[0].parameters(), "lr": 0}, {"params": model[2].parameters()}]
        optimizer = make(groups)
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: lr)
        train(model, optimizer, [0])
        assert_same(model[0], network()[0])
        return weights(model) - weights(network())

    assert first_move(1.0).any()
    torch.testing.assert_close(first_move(0.5), first_move(1.0) / 2)


@every_optimizer
def test_weight_decay_acts_on_its_own_group(make):
    model = network()
    groups = [
        {"params": model[0].parameters(), "weight_decay": 1},
        {"params": model[2].parameters()},
    ]
    train(model, make(groups), [0])
    plain, _ = started(make, 1)
    assert_same(model[2], plain[2])
    assert weights(model[0]).norm() < weights(plain[0]).norm()


@every_polyak
def test_max_step_caps_the_step(make):
    assert started(make, max_step=1e-6)[1].step_size == 1e-6


@every_optimizer
@pytest.mark.usefixtures("either_path")
def test_late_groups_learn_and_parameters_without_gradients_stay(make):
    model, unused = network(), nn.Parameter(torch.ones(3))
    optimizer = make([*model[2].parameters(), unused], weight_decay=0.01)
    train(model, optimizer, range(3))
    optimizer.add_param_group({"params": model[0].parameters()})
    train(model, optimizer, range(3, 6))
    optimizer.eval()
    assert 0 < (weights(model[0]) - weights(network()[0])).abs().max() < 1
    assert unused.tolist() == [1, 1, 1]


@every_optimizer
def test_sparse_gradients_and_odd_layouts_change_nothing(make):
    def run(odd):
        torch.manual_seed(0)
        table, kernel = nn.Embedding(9, 3, sparse=odd), torch.randn(2, 3, 2, 2)
        strided, empty = torch.randn(4, 6)[:, ::2], torch.zeros(0, requires_grad=True)
        kernel = kernel.to(memory_format=torch.channels_last) if odd else kernel
        strided = strided if odd else strided.contiguous()
        params = [table.weight, kernel.requires_grad_(), strided.requires_grad_(), empty]
        optimizer = make(params)
        for k in range(4):
            optimizer.zero_grad()
            parts = table(torch.tensor([k, k, 7])), kernel * torch.arange(2), strided, empty
            optimizer.backward(sum(part.square().sum() for part in parts))
            kernel.grad = kernel.grad.contiguous() if k == 2 else kernel.grad
            optimizer.step()
        return params

    torch.testing.assert_close(run(True), run(False))


@every_optimizer
def test_threads_do_not_change_a_large_step(make, monkeypatch):
    monkeypatch.setattr(llvm, "_SEGMENTS_PER_THREAD", 1)

    def run(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        x = torch.linspace(-1, 2, 600_000).requires_grad_()
        optimizer = make([x])
        for _ in range(2):
            optimizer.zero_grad()
            optimizer.backward(x.square().sum())
            norm = x.grad.double().norm().item()
            optimizer.step()
        assert optimizer.gradient_norm == pytest.approx(norm, rel=1e-5)
        return x

    assert torch.equal(run(1), run(3))


@every_optimizer
def test_a_deep_copy_and_a_compiled_step_carry_on_alike(make):
    model, optimizer = started(make)
    twin, twin_optimizer = copy.deepcopy((model, optimizer))
    twin_optimizer.step = torch.compile(twin_optimizer.step, backend="eager")
    train(model, optimizer, range(5, 8))
    train(twin, twin_optimizer, range(5, 8))
    assert_same(model, twin)


@every_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("evaluating", [False, True])
@pytest.mark.usefixtures("either_path")
def test_a_checkpoint_resumes_bit_for_bit(make, dtype, evaluating):
    model, optimizer = started(make, 5, dtype)
    if evaluating:
        optimizer.eval()
    torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
    resumed, fresh = started(make, 0, dtype)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for target, state in zip((resumed, fresh), saved, strict=True):
        target.load_state_dict(state)
    fresh.train()
    train(resumed, fresh, range(5, 10))
    assert_same(resumed, started(make, 10, dtype)[0])


@every_optimizer
def test_evaluating_leaves_the_run_as_it_was(make):
    model, optimizer = started(make)
    with optimizer.averaged():
        averaged = weights(model)
        optimizer.eval()
        assert torch.equal(weights(model), averaged)
    optimizer.train()
    train(model, optimizer, range(5, 10))
    assert_same(model, started(make, 10)[0])


@every_optimizer
def test_forgetting_train_does_not_corrupt_the_run(make):
    model, optimizer = started(make)
    for k in range(5, 150):
        optimizer.eval()
        train(model, optimizer, [k])
    optimizer.eval()
    assert batch_loss(model, -1) < 0.2 * batch_loss(network(), -1)


@every_optimizer
@pytest.mark.usefixtures("either_path")
def test_weights_clamped_after_each_step_stay_in_their_box(make):
    x = torch.zeros(3, requires_grad=True)
    optimizer = make([x])
    for k in range(400):
        optimizer.zero_grad()
        # The target is outside the box at first, and then inside it.
        optimizer.backward((x - (5 if k < 200 else 0.2)).square().sum())
        optimizer.step()
        x.data.clamp_(-0.5, 0.5)
        if k == 199:
            with optimizer.averaged():
                assert x.tolist() == pytest.approx([0.5] * 3)
    optimizer.eval()
    assert 0 < x.min() <= x.max() < (0.25 if make is st.SureStep else 0.48)


@every_optimizer
@pytest.mark.parametrize(("evaluating", "inference"), [(False, False), (True, False), (True, True)])
@pytest.mark.usefixtures("either_path")
def test_loaded_weights_are_kept(make, evaluating, inference):
    best, _ = started(make, 3)
    model, optimizer = started(make, 30)
    if evaluating:
        with torch.inference_mode(inference):
            optimizer.eval()
    model.load_state_dict(best.state_dict())
    for switch in (optimizer.train, optimizer.eval, optimizer.train):
        switch()
        assert_same(model, best, 1e-12)


@pytest.mark.parametrize("name", ["SureStep", "SSTMShift"])
@pytest.mark.usefixtures("either_path")
def test_an_edit_reaches_the_checkpoint_and_spares_other_tensors(name):
    (model, optimizer), (twin, twin_optimizer) = (started(OPTIMIZERS[name], 20) for _ in range(2))
    model[0].weight.data.neg_()
    resumed, fresh = started(OPTIMIZERS[name], 0)
    resumed.load_state_dict(model.state_dict())
    fresh.load_state_dict(optimizer.state_dict())
    fresh.eval()
    twin_optimizer.eval()
    torch.testing.assert_close(resumed[0].weight, model[0].weight)
    assert_same(resumed[2], twin[2])


# A zero gradient lets a prox or a shift act, so only the Polyak optimizers are given one.
@pytest.mark.parametrize(
    ("name", "how"),
    [*product(OPTIMIZERS, ["frozen", "lr"]), *product(POLYAK, ["frozen, with a zero gradient"])],
)
@pytest.mark.usefixtures("either_path")
def test_a_layer_stopped_in_mid_run_stays(name, how):
    model = network()
    optimizer = OPTIMIZERS[name]([{"params": model[k].parameters()} for k in (0, 2)])
    train(model, optimizer, range(20))
    if how == "lr":
        optimizer.param_groups[0]["lr"] = 0.0
    else:
        model[0].requires_grad_(False)
    stopped = copy.deepcopy(model[0])
    for k in range(20, 26):
        optimizer.zero_grad(set_to_none=how == "frozen")
        optimizer.backward(batch_loss(model, k))
        optimizer.step()
    optimizer.eval()
    assert_same(model[0], stopped, 1e-12)


@every_optimizer
@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
@pytest.mark.usefixtures("either_path")
def test_a_masked_class_keeps_its_bias_of_minus_infinity(make, weight_decay):
    bias = torch.tensor([0, 1, -torch.inf], requires_grad=True)
    optimizer = make([bias], weight_decay=weight_decay)
    for _ in range(5):
        optimizer.zero_grad()
        optimizer.backward(-bias.log_softmax(0)[0])
        optimizer.step()
    optimizer.eval()
    assert bias[2] == -torch.inf < 0 < bias[0]


@every_optimizer
@pytest.mark.parametrize("when", [0, 3])
@pytest.mark.parametrize(("loss", "entry"), [(torch.nan, 1), (1.0, torch.inf), (1.0, torch.nan)])
@pytest.mark.usefixtures("either_path")
def test_a_bad_batch_changes_nothing_and_is_counted(make, when, loss, entry):
    model, optimizer = started(make, when, weight_decay=0.01)
    batch_loss(model, 0).backward()
    model[0].bias.grad[2] = entry
    optimizer.step(loss=loss)
    assert_same(model, started(make, when, weight_decay=0.01)[0])
    train(model, optimizer, range(when, 6))
    assert_same(model, started(make, 6, weight_decay=0.01)[0])
    assert optimizer.skipped_steps == 1


@every_optimizer
@pytest.mark.usefixtures("either_path")
def test_a_long_run_of_bad_batches_warns(make):
    _, optimizer = started(make)
    with pytest.warns(RuntimeWarning, match="in a row"):
        [optimizer.step(loss=torch.nan) for _ in range(45)]


@every_polyak
def test_a_loss_below_its_bound_warns_and_never_ascends(make):
    x = torch.ones(3, requires_grad=True)
    optimizer = make([x], lower_bound=0.0)
    optimizer.backward(x.sum() - 10)
    with pytest.warns(RuntimeWarning, match="lower_bound"):
        optimizer.step()
    assert x.max() <= 1


@every_optimizer
@pytest.mark.parametrize("when", [0, 3])
@pytest.mark.parametrize("loss", [0.0, 1.0])
def test_zero_gradients_do_not_freeze_the_run(make, when, loss):
    model, optimizer = started(make, when)
    for _ in range(20):
        optimizer.zero_grad()
        (0 * batch_loss(model, 0)).backward()
        optimizer.step(loss=loss)
    train(model, optimizer, range(150))
    optimizer.eval()
    assert batch_loss(model, -1) < 0.2 * batch_loss(network(), -1)


@every_polyak
def test_outside_clipping_is_detected(make):
    model, optimizer = started(make, 0)

    def clipped_steps():
        for k in range(4):
            optimizer.zero_grad()
            optimizer.backward(batch_loss(model, k))
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()

    with pytest.warns(RuntimeWarning, match="Remove the clipping"):
        clipped_steps()


@every_polyak
@pytest.mark.filterwarnings("error")
def test_a_constant_gradient_is_not_taken_for_a_clipped_one(make):
    optimizer = make([weight := torch.zeros(3, requires_grad=True)])
    for _ in range(10):
        optimizer.zero_grad()
        optimizer.backward(1e6 - weight.sum())
        optimizer.step()
    assert (weight > 0).all()


@pytest.mark.parametrize(("name", "copies"), [("SPSSafe", 0), ("IMASPSSafe", 1), ("SureStep", 2)])
def test_state_size(name, copies):
    model, optimizer = started(OPTIMIZERS[name])
    held = sum(buffer.numel() for state in optimizer.state.values() for buffer in state.values())
    assert held == copies * len(weights(model))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: st.SureStep([x], lr=-1), "lr"),
        (lambda x: st.SPSSafe([x], lower_bound=None), "lower_bound"),
        (lambda x: st.SPSSafe([x], safeguard="auto"), "safeguard"),
        (lambda x: st.SPSSafe([{"params": [x], "lower_bound": -1}]), "all groups"),
        (lambda x: st.SureStep([{"params": [x], "maximize": True}]), "no option maximize"),
        (lambda x: st.SureStep([x], 1e-3), "positional"),
        (lambda x: st.SureStep([x.detach().cfloat().requires_grad_()]), "Complex"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(1, requires_grad=True))
