"""Process-wide settings for speed. The command applies them; importing the library changes nothing."""

import ctypes
import gc
import math
import mmap
import os
import platform
import re
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# Measured on HRNet: wide vectors speed up the elementwise kernels, and the rest more than halve compilation.
_XLA_FLAGS = (
    "--xla_cpu_prefer_vector_width=512 --xla_backend_optimization_level=2 --xla_llvm_disable_expensive_passes=true "
    "--xla_backend_extra_options="
    "xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer,xla_cpu_disable_new_fusion_emitters "
    "--xla_disable_hlo_passes=cse_barrier_expander"  # barriers keep transposes fast, and let remat save memory
)
# M_TRIM_THRESHOLD: never shrink the heap. M_TOP_PAD: nor other threads' heaps. M_MMAP_MAX: large blocks go there too.
_MALLOC_OPTIONS = {-1: -1, -2: 64 * 2**20, -4: 0}
_GAPS, _GAP_BYTES = 48, 32 * 2**20
_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kbof"


def is_cpu_only() -> bool:
    """Whether JAX is sure to find no accelerator. It is not imported to ask, as that takes long."""
    return os.environ.get("JAX_PLATFORMS") == "cpu" or not (find_spec("jax_plugins") or find_spec("libtpu"))


@cache
def cpu_features() -> frozenset[str]:
    """As Linux lists them; none elsewhere."""
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE)
    return frozenset(found[1].split() if found else ())


def core_count() -> int:
    """The cores that this process may use, within a container's quota."""
    cores = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        quota, period = map(int, _QUOTA_FILE.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def cpu_has_bfloat16() -> bool:
    return "avx512_bf16" in cpu_features()


def tune_process() -> None:
    """Set XLA's CPU flags, its compilation cache and the allocator. Call it before importing JAX.

    Anything that the environment already sets wins.
    """
    tune_environment()
    if is_cpu_only() and platform.libc_ver()[0] == "glibc":
        _keep_scratch_memory()
    import jax  # only now, as it reads the environment

    # A step then runs on the calling thread, whose heap is the one kept, and no queued step holds a second block.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@cache
def tune_environment() -> None:
    """The part of `tune_process` that is not for training alone."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "xla"))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # unused by the input, and announced with a banner
    gc.set_threshold(100_000)  # importing and tracing make millions of objects, and little garbage
    # Some of the flags would reach a GPU's compiler too, and XLA reads them before it can be asked for its devices.
    if is_cpu_only():
        os.environ["XLA_FLAGS"] = f"{_XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}"


def release_free_memory() -> None:
    """Give back the pages that a burst of work on many threads has left in their heaps. The main heap's top stays."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(2**62))


@cache
def _keep_scratch_memory() -> None:
    """Make each step reuse the pages of the step before.

    On a CPU, XLA allocates and frees one block of gigabytes in every step. glibc would return it to the system, and
    the next step would fault it in again. What is reserved here is address space: memory is taken only when used.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.malloc.argtypes = [ctypes.c_size_t]
    libc.free.argtypes = [ctypes.c_void_p]
    for option, value in _MALLOC_OPTIONS.items():
        libc.mallopt(option, value)
    # Small allocations fill these gaps first. One that landed above the block would strand it, and double the memory.
    blocks = [libc.malloc(size) for _ in range(_GAPS) for size in (_GAP_BYTES, 2**20)]
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
    if top := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(top - top % mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    for block in (top, *blocks[::2]):
        libc.free(block)
