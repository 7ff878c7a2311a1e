"""The names of the types that every layer passes around."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
# A float, a NumPy array or a tensor: the three share operators but no type.
Value: TypeAlias = Any
# The kinds of standard error that can be asked for.
Errors = Literal["classical", "HC1", "HC3"]
