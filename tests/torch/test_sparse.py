"""Sparse gradients, which move only the rows that they touch where the docs say so."""

import copy

import pytest
import torch

from surestep import torch as st
from surestep.torch._optimizers import sure_step

pytestmark = pytest.mark.parametrize("backend", ["compiled", "device", "cuda"])


@pytest.fixture
def table(backend, use, monkeypatch):
    monkeypatch.setattr(sure_step, "_LARGE_TABLE", 10)
    torch.manual_seed(0)
    return torch.nn.Embedding(9, 3, sparse=True).to(use(backend))


def train(table, optimizer, batches, factor=1.0):
    for rows in batches:
        optimizer.zero_grad()
        values = table(torch.tensor(rows, dtype=torch.int64, device=table.weight.device))
        optimizer.backward(factor * (values.float() - 1).square().sum())
        optimizer.step()
    return table.weight.detach().clone()


@pytest.mark.parametrize("make", [st.SureStep, st.SPSSafe, st.SPSMax])
def test_no_gradient_is_made_dense_and_other_rows_stay(make, table, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to_dense", None)
    start, optimizer = table.weight.detach().clone(), make(table.parameters())
    end = train(table, optimizer, [[0, 0, 7], [], [2]])
    assert (end != start).any(1).nonzero().flatten().tolist() == [0, 2, 7]
    optimizer.eval()
    assert torch.equal(table.weight, end)


def test_a_decay_still_reaches_every_row_of_a_papers_method(table):
    dense = copy.deepcopy(table)
    dense.sparse = False
    ends = [train(t, st.SPSSafe(t.parameters(), weight_decay=0.1), [[1]]) for t in (table, dense)]
    torch.testing.assert_close(*ends)


def test_a_touched_row_moves_as_the_iterate_of_a_dense_step_does(table):
    dense = copy.deepcopy(table)
    dense.sparse = False
    first, second = (st.SureStep(each.parameters()) for each in (table, dense))
    # After one step, x = y = z.
    torch.testing.assert_close(train(table, first, [[0, 0, 7]]), train(dense, second, [[0, 0, 7]]))
    before = table.weight.detach().clone()
    moved = train(table, first, [[0, 0, 7]]) - train(dense, second, [[0, 0, 7]])
    # The second step's average has the weight 3/4, and its dither is -0.2, so y lacks 0.84 / 4 of
    # z's move.
    torch.testing.assert_close(moved * 4 / 0.84, table.weight - before, rtol=0.02, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_learns_and_resumes_bit_for_bit_despite_a_bad_batch(table, dtype):
    optimizer, batches = st.SureStep(table.to(dtype).parameters()), [[k % 2, 4] for k in range(15)]
    start = table.weight.detach().clone()
    train(table, optimizer, batches)
    resumed = copy.deepcopy(table)
    (fresh := st.SureStep(resumed.parameters())).load_state_dict(optimizer.state_dict())
    train(resumed, fresh, [[3]], torch.inf)
    end = train(table, optimizer, batches)
    assert torch.equal(train(resumed, fresh, batches), end)
    assert (end[4] - 1).norm() < (start[4] - 1).norm() - 0.05


def test_edits_and_a_later_dense_gradient_do_not_bring_back_old_values(table):
    optimizer = st.SureStep(table.parameters())
    train(table, optimizer, [[0, 1]] * 20)
    table.weight.data[0] = 5
    before = train(table, optimizer, [[0]])
    assert before[0].tolist() == pytest.approx([5] * 3, abs=0.1)
    table.sparse = False
    train(table, optimizer, [[8]])
    optimizer.eval()
    assert torch.equal(table.weight[:8], before[:8])


def test_a_batch_that_does_not_use_the_table_takes_no_pass_over_it(table):
    optimizer = st.SureStep(
        [table.weight, other := torch.nn.Parameter(table.weight[0].detach() + 1)]
    )
    train(table, optimizer, [[0, 1]] * 3)
    before = copy.deepcopy(optimizer.state[table.weight])
    table.weight.grad, other.grad = None, torch.zeros_like(other)
    optimizer.step()
    torch.testing.assert_close(optimizer.state[table.weight], before, rtol=0, atol=0)
