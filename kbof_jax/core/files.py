"""Text, JSON and YAML files, and writes that leave either the old file or the new one."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import yaml

from kbof_jax.core.errors import UserError

MAX_FILE_BYTES = 2 * 10**9
_MAX_YAML_BYTES = 10**6


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise UserError(f"{path} has {size / 1e6:,.0f} MB, over the limit of {limit / 1e6:,.0f} MB. Split it up.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError as error:
        raise UserError(f"{path} is not Unicode text ({error}). Save it as UTF-8.") from error


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(path), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            "Repair the file or export it again."
        ) from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON that can be read ({error}). Export it again.") from error


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so joints named `no` or `010` keep their names."""
    try:
        return yaml.load(read_text(path, _MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())} Repair the file.") from error


@contextmanager
def replacing_path(path: Path) -> Iterator[Path]:
    """The name of a file that takes the path's place once the block has ended."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, mode: str, durable: bool = True, **options: Any) -> Iterator[IO[Any]]:
    """Such a file, open. A `durable` one survives a power cut."""
    with replacing_path(path) as partial, partial.open(mode, **options) as file:
        yield file
        file.flush()
        if durable:
            os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    with replacing(path, "wb", durable) as file:
        file.write(content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written, so a full disk leaves the old ones, which belong together."""
    with ExitStack() as stack:
        for path, content in reversed(list(contents.items())):  # the stack then replaces them in the order given
            file = stack.enter_context(replacing(path, "wb", durable=False))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def as_json(value: Any, indent: int | None = 2) -> bytes:
    return (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode()


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_atomically(path, as_json(value, indent))


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {path}: {error.strerror}. Choose another place.") from error
