"""Process-wide settings for speed. The command applies them; importing the library changes nothing."""

import ctypes
import os
import platform
from pathlib import Path

# Measured on HRNet: wide vectors speed up the elementwise kernels, and the other two halve compilation.
_XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512 "
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_new_fusion_emitters"
)
# M_MMAP_MAX, M_TRIM_THRESHOLD and M_ARENA_MAX. Otherwise glibc returns a step's buffers to the system after each step.
_MALLOC_OPTIONS = {-4: 0, -1: 2**31 - 1, -8: 1}


def tune_process() -> None:
    """Set XLA's CPU flags, its compilation cache and the allocator. Call it before importing JAX.

    Anything that the environment already sets wins.
    """
    os.environ["XLA_FLAGS"] = f"{_XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kbof" / "xla"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused by the input, and announced with a banner
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
