"""The NumPy array types that models take and return."""

import numpy as np
from numpy.typing import NDArray

from surtitle.audio.pcm import FloatArray

__all__ = ["FloatArray", "IntArray"]

type IntArray = NDArray[np.int64]
