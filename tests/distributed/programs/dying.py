"""The distributed example, in which rank 1 is killed at step 120 of the first attempt."""

import os
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))
import distributed as example

batch = example.batch


def fatal_batch(step):
    if (step, os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == (120, "1", "0"):
        os.kill(os.getpid(), signal.SIGKILL)
    return batch(step)


example.batch = fatal_batch
example.main(Path(sys.argv[1]))
