"""Type aliases for arrays."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type DType = np.dtype[Any]
type Shape = tuple[int, ...]
