import pytest
from accelerate.state import GradientState

from .runs import Job


@pytest.fixture(autouse=True)
def fresh_accelerate():
    # This state is global, and a finished Trainer's loader would end every later window early.
    GradientState._reset_state()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, micro_batches=4)
