"""Parameter groups: checking their options, and what `lr` and `weight_decay` do."""

from collections.abc import Iterable

from surestep._core import Value, check_number
from surestep._core.checks import check_parameter
from surestep._rules.updates import group_step
from surestep.torch._runtime.buckets import Bucket
from surestep.torch._runtime.state import Group

# Each group has its own value of these. The other options set the one step of all groups.
GROUP_OPTIONS = {"lr", "weight_decay", "prox", "maximize"}
# A group may hold any key, but these would be left over from another optimizer, and ignored.
_FOREIGN_OPTIONS = ("maximize", "betas", "momentum", "eps")


def bucket_step(bucket: Bucket, step: Value) -> tuple[Value, Value]:
    return group_step(step, bucket.lr, bucket.group["weight_decay"])


def check_options(owner: str, group: Group, defaults: Group, special: Group) -> None:
    options = defaults | group
    check_number("lr", float(options["lr"]))
    for name in defaults:
        if options[name] not in special.get(name, ()):
            check_parameter(name, options[name])
    foreign = {name for name in _FOREIGN_OPTIONS if group.get(name) and name not in defaults}
    if foreign:
        raise ValueError(no_such_options(owner, foreign))


def no_such_options(owner: str, names: Iterable[str]) -> str:
    return f"{owner} has no option {' or '.join(sorted(names))}: remove it."
