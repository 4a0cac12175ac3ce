"""Running out of memory: seeing it coming, and saying what to change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import psutil

from kbof_jax.core.errors import UserError
from kbof_jax.training.settings import Settings

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_memory(compiled: Any, devices: Sequence[jax.Device]) -> None:
    """An accelerator reports a lack of memory. On a CPU, the system would kill the process without a word."""
    if devices[0].platform != "cpu":
        return
    sizes, limit = compiled.memory_analysis(), psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        limit = min(limit, int(text))
    if (needed := len(devices) * (sizes.temp_size_in_bytes + sizes.argument_size_in_bytes)) > limit:
        raise MemoryError(f"a step needs {needed / 1e9:.1f} GB, and the machine has {limit / 1e9:.1f} GB")


@contextmanager
def advice_on_memory(settings: Settings, batch_size: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        text = str(error).strip().split("\n")[0].rstrip(".")
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "out of memory" in text.lower()):
            raise
        raise UserError(f"Out of memory ({text}). Try {_remedies(settings, batch_size)}.") from error


def _remedies(settings: Settings, batch_size: int) -> str:
    each = batch_size // jax.device_count()
    parts = [count for count in range(2 * settings.accumulation, each + 1) if not each % count and batch_size > count]
    remedies = {
        f"--config.accumulation={min(parts, default=0)}, or more, which keeps the batch": parts,
        "--config.remat=true, which keeps the result": not settings.remat,
        "--precision auto, in another --workdir": settings.precision != "auto",
        "a smaller --config.batch_size or --config.model.input_size, in another --workdir": True,
    }
    return "; or ".join(remedy for remedy, applies in remedies.items() if applies)
