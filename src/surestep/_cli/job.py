"""The processes that `torchrun` starts for one command, which speak with one voice."""

import gc
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta

import typer

from surestep._cli.output.terminal import tell
from surestep._core import InputError, LostRankError, Message, Ranks


@contextmanager
def job(timeout: float) -> Iterator[Ranks]:
    """Join the ranks under torchrun, where only the first prints. Otherwise work alone."""
    # WORLD_SIZE alone is no sign: schedulers also set it for commands that run independently.
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield Ranks()
        return

    import torch.distributed as dist

    gc.freeze()  # Each full collection would else spend 0.3 s on PyTorch's modules.
    try:
        dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))
    except RuntimeError as error:
        raise InputError(f"the ranks did not all meet: {_cause(error)}") from error
    ranks = Ranks(dist.group.WORLD)
    try:
        with ExitStack() as silence:
            if ranks.index:
                silence.enter_context(redirect_stdout(io.StringIO()))
                silence.enter_context(redirect_stderr(io.StringIO()))
            yield ranks
    except LostRankError as error:
        raise InputError(
            f"rank {ranks.index} lost another rank, which died or was silent for --timeout "
            f"{timeout:g} seconds ({_cause(error.__cause__)})"
        ) from error
    except InputError as error:
        # All ranks have this error. Each host shows it once, before torchrun sees any rank end.
        if os.environ["LOCAL_RANK"] == "0":
            tell(Message("Error: ", error.message))
        with suppress(LostRankError):
            ranks.gather(None)
        raise typer.Exit(1) from None
    finally:
        dist.destroy_process_group()
        # Gloo's threads end only with the group's last reference. One that is still freeing a
        # tensor when Python shuts down aborts the process.
        ranks.group = None
        gc.collect()


def _cause(error: BaseException | None) -> str:
    """Gloo's first sentence, without the place in its source."""
    return re.split(r"\n|\. ", re.sub(r"^\[.*?\] ", "", str(error)))[0]
