"""A program written against a release keeps working, and the surface grows only on purpose.

The fixture lists what has been released. Add to it at a release, and never take from it.
"""

import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
import typer

import surestep
from surestep._cli import app

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "public-surface.json").read_bytes())
UNRELEASED = {
    "surestep.linear_model.LinearClassifierCV",
    "surestep.linear_model.LinearRegressorCV",
    "surestep.Model",
    "surestep.fit",
    "surestep.load",
    "surestep.methods.Method",
    "surestep.optax.accumulate",
    "surestep.optax.eval_params",
    "surestep.optax.ima_sps_safe",
    "surestep.optax.prox_clipped_seg_shift",
    "surestep.optax.prox_clipped_sgd_shift",
    "surestep.optax.prox_clipped_sstm_shift",
    "surestep.optax.shifted_clipping",
    "surestep.optax.sps_max",
    "surestep.optax.sps_safe",
    "surestep.optax.sure_step",
}
# "auto" also tries 0, but runs without a loss too.
NEW_DEFAULTS = {("surestep.torch.SureStep", "*lower_bound=0.0"): "*lower_bound='auto'"}


def public_modules():
    found = pkgutil.walk_packages(surestep.__path__, "surestep.")
    return [surestep, *(import_module(each.name) for each in found if "._" not in each.name)]


def parameters(function):
    """Each parameter as `name`, `name=default`, or after a `*` if it is keyword-only."""
    return [
        "*" * (each.kind is each.KEYWORD_ONLY) + str(each.replace(annotation=each.empty))
        for each in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_released_name_accepts_its_old_calls(name):
    old = [NEW_DEFAULTS.get((name, each), each) for each in RELEASED["calls"][name]]
    new = parameters(pkgutil.resolve_name(name))
    positional = [each for each in old if not each.startswith("*")]
    assert new[: len(positional)] == positional
    assert set(old) <= set(new)
    assert all("=" in each for each in set(new) - set(old))


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_a_released_class_keeps_its_attributes(name):
    kind = pkgutil.resolve_name(name)
    fields = (
        [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    assert set(RELEASED["attributes"][name]) <= {*dir(kind), *fields}


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_released_command_keeps_its_flags_and_their_defaults(name):
    options = typer.main.get_command(app).commands[name].params
    flags = {flag: str(each.default) for each in options for flag in each.opts}
    assert RELEASED["commands"][name].items() <= flags.items()


def test_nothing_else_is_public():
    names = {
        f"{module.__name__}.{name}"
        for module in public_modules()
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }
    assert names - {*RELEASED["calls"], *RELEASED["attributes"]} == UNRELEASED
