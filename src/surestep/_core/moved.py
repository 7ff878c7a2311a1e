"""Old module paths, which stored pickles name. Nothing else may use them."""

import sys
from types import ModuleType
from typing import Any


def keep_old_modules(package: str, modules: str, *private: Any, **renamed: Any) -> None:
    """Let pickle find the package's public names, and these others, in each of its old modules."""
    old = ModuleType(package)
    vars(old).update({each.__name__: each for each in private}, **renamed)
    vars(old)["__getattr__"] = lambda name: getattr(sys.modules[package], name)
    sys.modules.update({f"{package}.{module}": old for module in modules.split()})
