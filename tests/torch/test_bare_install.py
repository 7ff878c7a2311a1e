"""What `pip install --no-deps surestep` gives, beside only PyTorch and NumPy."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import surestep

SCRIPT = """
import importlib.util, torch
from surestep import prox, torch as st

assert not any(map(importlib.util.find_spec, ["llvmlite", "numba", "scipy", "pydantic"]))
for make in (st.SureStep, st.SPSSafe, st.IMASPSSafe, st.SPSMax, st.ProxClippedSSTMShift):
    x = torch.ones(2, requires_grad=True)
    shift = {"step": 0.01, "clip": 10, "shift_rate": 0.1, "prox": prox.Box(0, 5)}
    optimizer = make([x], **shift if "Shift" in make.__name__ else {})
    for _ in range(200):
        optimizer.zero_grad()
        optimizer.backward((x - 2).square().sum())
        optimizer.step()
    optimizer.eval()
    optimizer.load_state_dict(optimizer.state_dict())
    assert (x - 2).abs().max() < 0.1, (make, x)
"""


def link_with_requirements(name, folder):
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(distribution.locate_file(top))
    for each in map(Requirement, distribution.requires or ()):
        if each.marker is None or each.marker.evaluate({"extra": ""}):
            link_with_requirements(each.name, folder)


def test_the_optimizers_need_only_pytorch_and_numpy(tmp_path):
    for name in ("torch", "numpy"):
        link_with_requirements(name, tmp_path)
    (tmp_path / "surestep").symlink_to(Path(surestep.__file__).parent)
    # -S leaves out the installed packages.
    command = [sys.executable, "-S", "-W", "error::RuntimeWarning", "-c", SCRIPT]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
