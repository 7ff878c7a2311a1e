"""Checkpoints, through Orbax and of the first format. Never regenerate the fixture."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

from surestep import optax as so

FIXTURE = Path(__file__).parent / "fixtures" / "states-v1.json"
SHIFT = (0.1, 1.0, 0.5)
TRANSFORMATIONS = {
    "sure_step": so.sure_step(),
    "sps_safe": so.sps_safe("smooth"),
    "ima_sps_safe": so.ima_sps_safe(),
    "sps_max": so.sps_max(batches_per_epoch=2),
    "sgd": so.prox_clipped_sgd_shift(*SHIFT),
    "sstm": so.prox_clipped_sstm_shift(*SHIFT),
    "seg": so.prox_clipped_seg_shift(*SHIFT),
    "accumulated": so.accumulate(optax.chain(so.shifted_clipping(), optax.sgd(0.1)), 2),
}


def start():
    def begin(name, tx):
        params = jnp.array([1, -2], jnp.bfloat16 if name == "sgd" else jnp.float32)
        return {"params": params, "state": tx.init(params)}

    return {name: begin(name, tx) for name, tx in TRANSFORMATIONS.items()}


@jax.jit
def step(runs):
    def advance(tx, params, state):
        updates, state = tx.update(params - 3, state, params, value=2.0)
        return {"params": optax.apply_updates(params, updates), "state": state}

    return {name: advance(TRANSFORMATIONS[name], **run) for name, run in runs.items()}


@jax.jit
def recommended(runs):
    return {name: so.eval_params(**run) for name, run in runs.items()}


def train(run, steps=5):
    for _ in range(steps):
        run = step(run)
    return run


def restore(path, like):
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(path, like)


def save(path, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)


def test_a_checkpoint_resumes_bit_for_bit(tmp_path):
    save(tmp_path / "run", run := train(start()))
    jax.tree.map(
        np.testing.assert_array_equal, train(restore(tmp_path / "run", start())), train(run)
    )


def stored(part, like, fixture=FIXTURE):
    """The fixture has each array's values and type, by its path."""
    arrays = json.loads(fixture.read_bytes())[part]
    tree = jax.tree.map_with_path(
        lambda path, _: jnp.array(*arrays.pop(jax.tree_util.keystr(path))), like
    )
    assert not arrays
    return tree


def assert_close(first, second):
    np.testing.assert_allclose(*np.float32([first, second]), rtol=1e-5)


def test_the_first_format_resumes_and_recommends_what_it_did():
    runs = stored("runs", so.in_first_format(start()))
    old = runs["sure_step"]
    runs["sure_step"] = old | {"state": so.upgraded(**old)}
    assert_close(so.eval_params(**old), so.eval_params(**runs["sure_step"]))
    assert jax.tree.map(jax.typeof, runs) == jax.tree.map(jax.typeof, start())
    jax.tree.map(assert_close, before := recommended(runs), stored("recommended", before))
    resumed, unbroken = recommended(train(runs)), recommended(train(start(), 10))
    # SureStep's constants may be tuned, but the papers' methods are fixed.
    assert (before["sure_step"] < resumed.pop("sure_step")).all()
    jax.tree.map(assert_close, resumed, {name: unbroken[name] for name in resumed})


def test_sure_steps_first_format_is_restored_through_orbax(tmp_path):
    old = stored("runs", so.in_first_format(start()))["sure_step"]
    save(tmp_path / "old", old)
    tx, restored = (
        so.sure_step(),
        restore(tmp_path / "old", so.in_first_format(start()["sure_step"])),
    )
    params, state = restored["params"], restored["state"]
    with pytest.raises(ValueError, match="upgraded"):
        tx.update(params - 3, state, params)
    state = jax.jit(tx.update)(params - 3, so.upgraded(state, params), params)[1]
    assert 0.5 < state.statistics["step_size"] / old["state"].statistics["step_size"] < 2


def test_sure_steps_second_format_recommends_what_it_did():
    fixture = FIXTURE.with_name("sure-step-v2.json")
    run = stored("run", start()["sure_step"], fixture)
    assert_close(average := so.eval_params(**run), stored("recommended", average, fixture))
    assert not np.allclose(average, run["params"], rtol=1e-5)


def test_another_method_or_version_is_refused(tmp_path):
    state = so.sps_safe().init(jnp.ones(2))
    save(tmp_path / "later", state._replace(format={"sps_safe_v2": jnp.array(True)}))
    with pytest.raises(ValueError, match="sps_safe_v2"):
        restore(tmp_path / "later", state)
