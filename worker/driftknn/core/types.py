"""Names for the arrays and values that pass through the engine."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Name: TypeAlias = int | str
"""A batch id, a row id or a class, as its sender wrote it."""
State: TypeAlias = dict[str, Any]
"""What a part saves of itself. Its values are JSON values, arrays or other states; a list holds no arrays."""

NONE = -1
"""Stands for a class code or a window position where there is none."""
