"""Drawings. Each is signed, so that one is never taken for a source, nor a source overwritten as one."""

import io
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from PIL import Image

from kbof_jax.core.files import write_atomically
from kbof_jax.media.images import Pixels

SIGNATURE = "Poses drawn by kbof predict"
PHOTO_ENDING, VIDEO_ENDING = "_poses.jpg", "_poses.mp4"

_HEADER_BYTES = 64
_LONGEST_STEM = 50  # characters, of up to four bytes each


def write_drawing(path: Path, pixels: Pixels) -> None:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=92, comment=SIGNATURE)
    write_atomically(path, content.getvalue(), durable=False)


def is_drawing(path: Path) -> bool:
    if not (path.name.endswith((PHOTO_ENDING, VIDEO_ENDING)) and path.is_file()):
        return False
    if path.name.endswith(VIDEO_ENDING):
        from kbof_jax.media.video_writer import signature_of

        return signature_of(path) == SIGNATURE
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(_HEADER_BYTES)


def drawing_paths(sources: list[Path], folder: Path, ending: str) -> list[Path]:
    """A place for each source's drawing, which differs from the others' and holds at most an earlier drawing."""
    inputs, taken, paths = {source.resolve() for source in sources}, set(), []
    choices: dict[str, Iterator[int]] = {}
    for source in sources:
        stem = (
            source.stem
            if len(source.stem.encode(errors="replace")) <= 4 * _LONGEST_STEM
            else source.stem[:_LONGEST_STEM]
        )
        for number in choices.setdefault(stem.casefold(), count(1)):
            path = folder / f"{stem}{f'-{number}' if number > 1 else ''}{ending}"
            is_free = not path.exists() or (is_drawing(path) and path.resolve() not in inputs)
            if is_free and path.name.casefold() not in taken:  # some file systems ignore case
                break
        taken.add(path.name.casefold())
        paths.append(path)
    return paths
