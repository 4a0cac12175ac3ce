"""Drawings as JPEG files. Each is signed, so that one is never taken for a photo, nor a photo overwritten as one."""

import io
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from PIL import Image

from kbof_jax.core.files import write_atomically
from kbof_jax.media.images import Pixels

_SIGNATURE = b"Poses drawn by kbof predict"
_ENDING = "_poses.jpg"
_HEADER_BYTES = 64
_LONGEST_STEM = 50  # characters, of up to four bytes each


def write_drawing(path: Path, pixels: Pixels) -> None:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=92, comment=_SIGNATURE)
    write_atomically(path, content.getvalue(), durable=False)


def is_drawing(path: Path) -> bool:
    if not (path.name.endswith(_ENDING) and path.is_file()):
        return False
    with path.open("rb") as file:
        return _SIGNATURE in file.read(_HEADER_BYTES)


def drawing_paths(photos: list[Path], folder: Path) -> list[Path]:
    """A place for each photo's drawing, which differs from the others' and holds at most an earlier drawing."""
    inputs, taken, paths = {photo.resolve() for photo in photos}, set(), []
    choices: dict[str, Iterator[int]] = {}
    for photo in photos:
        stem = (
            photo.stem if len(photo.stem.encode(errors="replace")) <= 4 * _LONGEST_STEM else photo.stem[:_LONGEST_STEM]
        )
        for number in choices.setdefault(stem.casefold(), count(1)):
            path = folder / f"{stem}{f'-{number}' if number > 1 else ''}{_ENDING}"
            is_free = not path.exists() or (is_drawing(path) and path.resolve() not in inputs)
            if is_free and path.name.casefold() not in taken:  # some file systems ignore case
                break
        taken.add(path.name.casefold())
        paths.append(path)
    return paths
