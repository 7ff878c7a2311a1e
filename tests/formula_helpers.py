"""The formula stage alone, on a frame or a file."""

import numpy as np
import pandas as pd
from scipy import sparse

from surestep._formulas import Request, Roles, prepare, worded
from surestep._passes import Rows, Run, add
from surestep._tables import Reading, open_source

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=90),
        "x": RNG.uniform(1, 9, 90),
        "my z": RNG.normal(size=90),
        "a": RNG.choice(["b", "a", "C"], 90),
        "n": RNG.choice([2, 10, 30, 4], 90),
        "size": pd.Categorical(RNG.choice([*"SML"], 90), [*"SML"]),
    }
)


def joined(chunks):
    rows = Rows.join(list(chunks))
    return rows._replace(matrix=sparse.csr_matrix(rows.matrix).toarray())


def prepared(model, data=DATA, run=None, **options):
    """A dataset whose rows are in one dense chunk. The options are `Roles`' or `prepare`'s."""
    roles = Roles(**{name: options.pop(name) for name in Roles._fields if name in options})
    request = Request(model, roles)
    with run or Run() as run, open_source(data, Reading(), run, sought=request.sought) as source:
        found = prepare(request, source, **options)
        held_out = found.held_out and joined(found.held_out)
        return found._replace(training=joined(found.training), held_out=held_out)


def terms_of(model, data=DATA, **options):
    found = prepared(model, data, **options)
    return pd.DataFrame(found.training.matrix, columns=found.design.terms)


def encoded(design, data, unseen="none", with_target=False, run=None):
    """Return the rows, which of them are known, and the notes."""
    with run or Run() as run, open_source(data, Reading(), run, sought=design.sought) as source:
        frames = design.read(source, with_target=with_target).chunks
        rows, known, findings = zip(
            *(design.encode(f, unseen, with_target) for f in frames), strict=True
        )
    merged = {}
    for each in findings:
        merged = add(merged, each)
    return joined(rows), np.concatenate(known).tolist(), list(worded(merged))
