"""The cache of compiled graphs.

An entry is named by a hash of all that it was made from: the caller's key, which holds the model's own hash, this
package's code, the runtime and the processor. So a changed model can meet no stale entry.
"""

import hashlib
import os
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from kbof_jax.core.process import cache_folder
from kbof_jax.export.runtimes import Compiled, Form, best_runtime

if TYPE_CHECKING:
    from onnx import ModelProto

_ENDING = ".kbof-compiled"
_MOST_BYTES = 2 * 10**9
_CHECKSUM_BYTES = 4


def load_compiled(key: tuple, make_graph: Callable[[], ModelProto], form: Form) -> Compiled:
    runtime = best_runtime()
    name = hashlib.sha256(ascii((key, form, runtime.identity, _code_digest())).encode()).hexdigest()
    path = Path(os.environ.get("KBOF_COMPILED") or cache_folder() / "graphs") / f"{name}{_ENDING}"
    program = _read(path)
    if program is None:
        program = runtime.compile(make_graph(), form)
        with suppress(OSError):  # a full or read-only cache costs only time
            _write(path, program)
    return runtime.load(program, form)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            checksum, program = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return program if checksum == _checksum(program) else None


def _write(path: Path, program: bytes) -> None:
    """The entries that were used longest ago make room."""
    path.parent.mkdir(parents=True, exist_ok=True)
    total = len(program)
    for entry in sorted(path.parent.glob(f"*{_ENDING}*"), key=os.path.getmtime, reverse=True):
        if (total := total + entry.stat().st_size) > _MOST_BYTES:
            entry.unlink()
    own = path.with_suffix(f"{_ENDING}.{uuid.uuid4().hex}")  # several processes may write one entry at once
    try:
        own.write_bytes(_checksum(program) + program)
        own.replace(path)
    finally:
        own.unlink(missing_ok=True)


def _checksum(program: bytes) -> bytes:
    return zlib.crc32(program).to_bytes(_CHECKSUM_BYTES)


@cache
def _code_digest() -> str:
    sources = sorted(Path(__file__).parents[1].glob("*/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
