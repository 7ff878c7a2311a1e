"""Which parameters take Muon's direction."""

import warnings
from typing import Any

import torch

from surestep._rules.muon import is_hidden, matrix_shape
from surestep.torch._runtime.buckets import Group

NO_MATRICES = (
    "direction='muon' found no hidden matrix, so every weight takes Adam's direction. To name "
    "some, put them in a group with 'direction': 'muon'."
)


def hidden_matrices(groups: list[Group]) -> set[torch.Tensor]:
    """Return the matrices of the groups that ask for Muon, and those that it finds in the rest."""
    matrices = [
        (param, name, group.get("direction"))
        for group in groups
        for name, param in zip(_names(group), group["params"], strict=True)
        if param.ndim > 1
    ]
    chosen = {param for param, _, direction in matrices if direction == "muon"}
    if groups[0].get("finds_matrices"):
        # A parameter does not lead to its module. But a model's first matrix reads its input, and
        # its last gives its output.
        for param, name, direction in matrices[1:-1]:
            if direction is None and is_hidden(name, *matrix_shape(param.shape)):
                chosen.add(param)
        if not chosen:
            warnings.warn(NO_MATRICES, RuntimeWarning, stacklevel=2)
    return chosen


def name_parameters(groups: list[Group], model: Any) -> None:
    """Give the groups the model's names, if they are searched and have none."""
    if groups[0].get("finds_matrices"):
        names = {param: name for name, param in model.named_parameters()}
        for group in groups:
            group.setdefault("param_names", [names.get(param, "") for param in group["params"]])


def _names(group: Group) -> list[str]:
    return group.get("param_names", [""] * len(group["params"]))
