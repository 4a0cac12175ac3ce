"""Reading PyTorch's checkpoint files without PyTorch, and without running anything that they name.

A checkpoint is a pickle. Each name that it may use stands here for an inert record; any other name is refused.
"""

import math
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from kbof_jax.core.errors import UserError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_BYTES = 4 * 2**30  # of tensors; an HRNet-W48 with its optimiser's state has 0.8 GB


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Mapping(dict):
    """An `OrderedDict`, or a configuration. Its attributes are dropped."""

    def __setstate__(self, state: object) -> None:
        pass


class _Record:
    """Keeps what the pickle gives it, and does nothing."""

    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Array(_Record):
    """A NumPy array. Its state is (version, shape, dtype, is_fortran, bytes), and its dtype's first argument a code."""

    def numbers(self) -> np.ndarray | None:
        _, shape, dtype, is_fortran, content = self.state
        kind = np.dtype(dtype.arguments[0])
        if kind.kind not in "biuf" or not isinstance(content, bytes):
            return None
        return np.frombuffer(content, kind).reshape(shape, order="F" if is_fortran else "C")


_STORAGES = {
    **{"Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": jnp.bfloat16},
    **{"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"},
}
_NUMPY_CORES = ("numpy.core", "numpy._core")
_ALLOWED: dict[str, object] = {
    "collections.OrderedDict": _Mapping,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: _Tensor(*arguments[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    **{f"torch.{name}Storage": np.dtype(code).name for name, code in _STORAGES.items()},  # type: ignore[call-overload]
    **{f"{core}.multiarray._reconstruct": _Array for core in _NUMPY_CORES},
    **{f"{core}.multiarray.scalar": _Record for core in _NUMPY_CORES},
    **dict.fromkeys(("numpy.ndarray", "numpy.dtype", "builtins.bytes", "builtins.set"), _Record),
    # MMEngine saves its configuration and its logs, whose histories name their own methods with `getattr`.
    **dict.fromkeys(("mmengine.logging.history_buffer.HistoryBuffer", "builtins.getattr"), _Record),
    "mmengine.config.config.ConfigDict": _Mapping,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path, storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="latin1")
        self._path, self._storages = path, storages

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if full_name not in _ALLOWED:
            raise UserError(
                f"{self._path} asks to run {full_name!r}, which no plain checkpoint needs, so it was not loaded. "
                "If you trust the file, save its state_dict alone and import that."
            )
        return _ALLOWED[full_name]

    def persistent_load(self, identity: Any) -> _Storage:
        _, dtype, key, *_ = identity
        if dtype not in _ALLOWED.values():
            raise pickle.UnpicklingError("an unknown kind of storage")
        return self._storages.setdefault(key, _Storage(key, np.dtype(dtype)))


def read_checkpoint(path: Path) -> Any:
    """The saved object as dicts, lists and NumPy arrays, from either of the formats of `torch.save`."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            return _read_zip(file, path) if is_zip else _read_legacy(file, path)
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist. Give the path of a .pth file.") from error
    except UserError:
        raise
    except Exception as error:  # a damaged pickle can raise any kind
        raise UserError(
            f"{path} is damaged or is no PyTorch checkpoint ({type(error).__name__}). Download it again."
        ) from error


def _read_zip(file: IO[bytes], path: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), path)
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        storages: dict[str, _Storage] = {}
        saved = _Unpickler(archive.open(name), path, storages).load()
        contents = {key: archive.read(f"{name.removesuffix('.pkl')}/{key}") for key in storages}
    return _resolve(saved, contents.__getitem__, {})


def _read_legacy(file: IO[bytes], path: Path) -> Any:
    """The format before PyTorch 1.6, which the published HRNets have: five pickles, then the storages."""
    _check_size(path.stat().st_size, path)
    storages: dict[str, _Storage] = {}
    magic, _version, _system, saved, keys = (_Unpickler(file, path, storages).load() for _ in range(5))
    if magic != _LEGACY_MAGIC:
        raise pickle.UnpicklingError("a plain pickle")
    contents = {key: file.read(int.from_bytes(file.read(8), "little") * storages[key].dtype.itemsize) for key in keys}
    return _resolve(saved, contents.__getitem__, {})


def _check_size(size: int, path: Path) -> None:
    if size > _MAX_BYTES:
        raise UserError(f"{path} holds more than the limit of {_MAX_BYTES // 2**30} GB. Save its state_dict alone.")


def _resolve(value: Any, content: Callable[[str], bytes], done: dict[int, Any]) -> Any:
    """Turn the records of arrays into arrays. `done` keeps a part that is mentioned often from being walked again."""
    if id(value) not in done:
        if isinstance(value, _Tensor):
            done[id(value)] = _array(value, content(value.storage.key))
        elif isinstance(value, _Array):
            done[id(value)] = value.numbers()
        elif isinstance(value, dict):
            done[id(value)] = {key: _resolve(item, content, done) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            done[id(value)] = [_resolve(item, content, done) for item in value]
    return done.get(id(value), value)


def _array(tensor: _Tensor, content: bytes) -> np.ndarray:
    dtype = tensor.storage.dtype
    if math.prod(tensor.shape) * dtype.itemsize > len(content):
        raise ValueError("a tensor larger than its storage")
    # NumPy checks that the view stays inside the buffer.
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, dtype, content, tensor.offset * dtype.itemsize, strides)
