"""Telling whether two trees hold the same arrays."""

import zlib
from typing import Any

import jax
import numpy as np


def checksum(arrays: Any) -> int:
    """The sum of each array's CRC-32. Checkpoints store it, so it must not change."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).view(np.uint8).data) for leaf in jax.tree.leaves(arrays))
