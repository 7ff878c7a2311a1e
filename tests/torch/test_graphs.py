"""Steps under CUDA graphs and torch.compile."""

import importlib
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from surestep import prox
from surestep import torch as st

OPTIMIZERS = {
    "SureStep": st.SureStep,
    "IMASPSSafe": partial(st.IMASPSSafe, safeguard="smooth", averaging="growing"),
    "SSTMShift": partial(
        st.ProxClippedSSTMShift,
        step=lambda k: 1 / (k + 9),
        clip=1,
        shift_rate=0.1,
        prox=prox.L1(0.1),
    ),
}


class Replay(TorchDispatchMode):
    """A CUDA graph for the CPU: operations and launches, on fixed memory, run only later."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "waited for the device"
        call = partial(function, *args, **kwargs or {})
        if function.namespace == "profiler" or function.__name__.startswith("promote_types"):
            return call()
        if function._schema.is_mutable:
            self.operations.append(call)
            return (kwargs or {}).get("out", args[0]) if function._schema.returns else None
        result = call()
        if not function.is_view:
            made = tree_leaves(result)
            self.operations.append(lambda: torch._foreach_copy_(made, tree_leaves(call())))
            torch._foreach_zero_(made)
        return result

    @torch.no_grad()
    def replay(self):
        for operation in self.operations:
            operation()


@contextmanager
def captured(backend):
    if backend == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph
        return
    with pytest.MonkeyPatch.context() as patch, Replay() as graph:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        if backend == "interpreted":
            kind = importlib.import_module("triton.runtime.interpreter").GridExecutor
            run, later = kind.__call__, graph.operations.append
            patch.setattr(kind, "__call__", lambda *a, **k: later(partial(run, *a, **k)))
        yield graph


def small_run(make, device, backend=None):
    """With a backend, all steps but the first are replayed."""
    x = torch.linspace(1, 2, 5, device=device).requires_grad_()
    x.grad, loss = torch.ones_like(x), torch.ones((), device=device)
    optimizer = make([x], lr=torch.ones((), device=device))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: 1 / (k + 1))
    step = partial(optimizer.step, loss=loss)
    step()
    if backend:
        with captured(backend) as graph:
            step()
        step = graph.replay
    for k in range(4):
        scheduler.step()
        x.grad.copy_(x.detach().sin() - k)
        loss.fill_(torch.nan if k == 1 else 2 + k)
        step()
        if k == 0:
            with optimizer.averaged():
                optimizer.state_dict()
        if k == 2:
            x.data.neg_()
            optimizer.state_dict()
    return x, optimizer.state_dict()["state"], optimizer.step_size, optimizer.skipped_steps


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, each) for name in OPTIMIZERS for each in ("device", "cuda")),
        ("SureStep", "interpreted"),
    ],
)
def test_a_replayed_step_is_the_eager_one(name, backend, use):
    expected = small_run(OPTIMIZERS[name], "cpu")
    found = small_run(OPTIMIZERS[name], use(backend), backend)
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda optimizer, x: optimizer.load_state_dict(optimizer.state_dict()), "one step before"),
        (lambda optimizer, x: optimizer.eval(), r"train\(\)"),
        (lambda optimizer, x: torch.optim.lr_scheduler.StepLR(optimizer, 1), "must be a tensor"),
        (lambda optimizer, x: setattr(x[1], "grad", torch.ones(2)), "all the gradients"),
        (lambda optimizer, x: setattr(x[0], "grad", torch.ones(2).to_sparse()), "dense"),
        (lambda optimizer, x: 1.0, "loss as a tensor"),
    ],
)
def test_a_step_that_would_replay_wrongly_is_refused(change, message, use):
    use("device")
    x, loss = [torch.ones(2, requires_grad=True) for _ in range(2)], torch.ones(())
    optimizer, x[0].grad = st.SureStep(x), torch.ones(2)
    optimizer.step(loss=loss)
    loss = 1.0 if change(optimizer, x) == 1.0 else loss
    with pytest.raises(RuntimeError, match=message), captured("device"):
        optimizer.step(loss=loss)


def test_a_replay_without_train_is_noticed(use):
    use("device")
    x, loss = torch.ones(2, requires_grad=True), torch.ones(())
    optimizer, x.grad = st.SureStep([x]), torch.ones(2)
    optimizer.step(loss=loss)
    with captured("device") as graph:
        optimizer.step(loss=loss)
    optimizer.eval()
    graph.replay()
    with pytest.raises(RuntimeError, match=r"train\(\) before a replay"):
        optimizer.eval()


def test_a_tensor_lr_is_saved_as_a_number_and_loaded_in_place():
    x, lr = [torch.ones(1, requires_grad=True) for _ in range(2)], torch.tensor(1.0)
    saved = st.SPSSafe([{"params": x[0], "lr": torch.tensor(0.5)}, {"params": x[1]}]).state_dict()
    assert type(saved["param_groups"][0]["lr"]) is float
    optimizer = st.SPSSafe([{"params": each} for each in x], lr=lr)
    optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] is lr
    assert [group["lr"].item() for group in optimizer.param_groups] == [0.5, 1.0]


def trained(device, compile_loss=lambda f: f, compile_step=lambda f: f):
    torch.compiler.reset()
    x = torch.ones(3, device=device, requires_grad=True)
    optimizer, loss_of = st.SureStep([x]), compile_loss(lambda target: (x - target).square().sum())

    @compile_step
    def train(target):
        optimizer.zero_grad()
        loss = loss_of(target)
        loss.backward()
        optimizer.step(loss=loss)

    for k in range(5):
        train(torch.full_like(x, k + 2.0))
    return x


@pytest.mark.parametrize("backend", ["compiled", "cuda"])
def test_a_compiled_training_step_is_the_eager_one(backend, use):
    device = use(backend)
    # On the CPU, Inductor would only add the time of a C++ compiler.
    options = {"mode": "reduce-overhead"} if backend == "cuda" else {"backend": "aot_eager"}
    compiled, expected = partial(torch.compile, **options), trained(device)
    torch.testing.assert_close(trained(device, compile_step=compiled), expected)
    torch.testing.assert_close(trained(device, partial(compiled, fullgraph=True)), expected)


def test_fullgraph_says_to_leave_the_step_out():
    x = torch.ones(3, requires_grad=True)
    optimizer, x.grad = st.SureStep([x]), torch.ones(3)
    step = torch.compile(lambda loss: optimizer.step(loss=loss), fullgraph=True, backend="eager")
    with pytest.raises(RuntimeError, match=r"call step\(\) outside"):
        step(torch.ones(()))
