import numpy as np
import pytest
from scipy import sparse

from surestep._core import InputError, Message, Option
from surestep._core.packing import pack, unpack
from surestep._passes import Chunks, Rows, Run, draws, order, order_statistics, quantiles


def cut(values, weights, size, run):
    starts = range(0, len(values) + size, size)  # The last chunk is empty.
    pairs = [
        (values[s : s + size], None if weights is None else weights[s : s + size]) for s in starts
    ]
    return Chunks([lambda pair=pair: pair for pair in pairs], [len(v) for v, _ in pairs], run)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("few", [0, 60])
def test_quantiles_are_numpys_however_the_values_are_cut(monkeypatch, seed, few):
    monkeypatch.setattr(order, "_FEW_ENOUGH_TO_SORT", few)
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy(500).round(seed % 3 * 7) * 10.0 ** rng.integers(-200, 200)
    weights = rng.exponential(size=500) if seed % 2 else None
    shares = [0, 0.013, 0.25, 0.5, 0.9, 1]
    right = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    with Run(memory=5000, threads=2) as run:
        assert (quantiles(cut(values, weights, 170, run), shares) == right).all()
    monkeypatch.undo()
    whole = Chunks([lambda: (values, weights)], [500], Run())
    assert (quantiles(whole, shares) == right).all()


def test_the_kth_order_statistic():
    values = np.array([3.0, -0.0, -7.0, 0.0, 3.0, 1e-300])
    assert (order_statistics(cut(values, None, 4, Run()), range(1, 7)) == np.sort(values)).all()


@pytest.mark.parametrize(("spill", "times_made"), [(True, [1, 1, 1]), (False, [1, 2, 2])])
def test_kept_chunks_stay_within_the_budget(spill, times_made):
    made = [0, 0, 0]

    def make(k):
        made[k] += 1
        return np.full(100, float(k))

    with Run(memory=3000, threads=1) as run:
        chunks = Chunks([lambda k=k: make(k) for k in range(3)], [100] * 3, run).kept(spill)
        assert chunks.summarize(np.sum) == chunks.summarize(np.sum) == 300
    assert made == times_made


def test_a_value_that_is_let_go_leaves_its_place_in_the_file_to_others():
    rng, alive = np.random.default_rng(0), []
    with Run(memory=1, threads=1) as run:
        for _ in range(200):
            value = rng.random(rng.integers(500))
            alive.append((value, run.keep(value)))
            if len(alive) > 5:
                del alive[rng.integers(5)]
            assert all(np.array_equal(value, load()) for value, load in alive)
        assert next(run._spills)._file.seek(0, 2) < 6 * 4200


def test_what_is_made_beside_a_chunk_is_made_once():
    seen = []
    with Run(memory=1000, threads=1) as run:
        chunks = Chunks.of([np.arange(40.0), np.arange(50.0)], run)
        pairs = chunks.beside(lambda chunk: seen.append(len(chunk)) or -chunk)
        assert all((chunk == -made).all() for _ in range(2) for chunk, made in pairs)
    assert seen == [40, 50]


def test_plain_data_comes_back_as_it_was():
    matrix = sparse.random(5, 3, 0.5, "csr", random_state=0)
    rows = Rows(matrix, np.arange(10.0)[::2], np.arange(5), absorbed=(np.arange(5, dtype="i4"),))
    error = InputError("pass ", Option("decimal", "comma"))
    value = [
        rows,
        np.eye(3, 2).T,
        {(1, "a"): {np.inf}},
        Message("x", Option("strict", True)),
        error,
    ]
    back = unpack(np.concatenate(pack(value)))
    assert (back[0].matrix != matrix).nnz == 0
    assert (back[0].target == rows.target).all()
    assert back[0].absorbed[0].dtype == "i4"
    assert (back[1] == value[1]).all()
    assert (back[2], back[3].parts, back[4].option) == (value[2], value[3].parts, error.option)
    with pytest.raises(TypeError, match="not plain data"):
        pack(print)


def test_draws_are_uniform_and_independent_between_streams():
    first, second = (draws(np.arange(100_000), 0, stream) for stream in (0, 1))
    assert np.abs(np.sort(first) - np.linspace(0, 1, 100_000)).max() < 0.006
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.012
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.012
