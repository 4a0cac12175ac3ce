"""The One Euro filter (Casiez, Roussel and Vogel, 2012): a low-pass filter whose cutoff rises with speed."""

import math

import numpy as np
from jaxtyping import Bool, Float

_STILL_CUTOFF = 0.5  # Hz
_CUTOFF_PER_SPEED = 10.0  # Hz, at one subject's size a second
_SPEED_CUTOFF = 1.0  # Hz


class OneEuro:
    """Smooths one subject's joints. Speeds count in the subject's size, so it acts alike at every resolution."""

    def __init__(self, joints: int) -> None:
        self._time, self._was_sure = -math.inf, np.zeros(joints, bool)
        self._points, self._velocity = np.zeros((joints, 2)), np.zeros((joints, 2))

    def smooth(
        self, time: float, points: Float[np.ndarray, "j 2"], is_sure: Bool[np.ndarray, " j"], size: float
    ) -> Float[np.ndarray, "j 2"]:
        """A joint that becomes sure starts afresh, so that the wild guesses before it drag nothing after them."""
        elapsed, goes_on = time - self._time, (self._was_sure | ~is_sure)[:, None]
        step = points - self._points
        self._velocity += _share(_SPEED_CUTOFF, elapsed) * (step / elapsed - self._velocity)
        self._velocity *= goes_on
        cutoff = _STILL_CUTOFF + _CUTOFF_PER_SPEED * np.linalg.norm(self._velocity, axis=1, keepdims=True) / size
        self._points = np.where(goes_on, self._points + _share(cutoff, elapsed) * step, points)
        self._time, self._was_sure = time, is_sure
        return self._points


def _share(cutoff: float | np.ndarray, elapsed: float) -> float | np.ndarray:
    """That of a new value."""
    return 1 / (1 + 1 / (2 * math.pi * cutoff * elapsed))
