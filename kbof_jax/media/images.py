"""Image files, as RGB uint8 arrays."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image
from tqdm import tqdm

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import write_atomically
from kbof_jax.media.marks import is_marked_file, make_mark
from kbof_jax.media.shards import Record, read_record

Pixels = UInt8[np.ndarray, "_ _ 3"]

MAX_PIXELS = 250_000_000
_PILLOWS_LIMIT = Lock()


@dataclass(frozen=True)
class Picture:
    """An image file, and the size that it has once read."""

    path: Path
    width: int
    height: int
    apply_exif: bool = False
    is_jpeg: bool = False
    mark: bytes = field(default=b"", repr=False)  # known once the file has been inspected
    stored: Record | bytes | None = field(default=None, repr=False)  # in a shard or in memory; the path is then a name

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether a decoder that ignores EXIF gives the pixels that were labelled."""
        return self.is_jpeg and not self.apply_exif


class Header(NamedTuple):
    width: int
    height: int
    orientation: int  # EXIF's
    is_jpeg: bool
    mark: bytes

    @property
    def is_turned(self) -> bool:
        return self.orientation in range(2, 9)

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation in range(5, 9) else (self.width, self.height)

    def picture(self, path: Path, upright: bool) -> Picture:
        size = self.upright_size if upright else (self.width, self.height)
        return Picture(path, *size, upright and self.is_turned, self.is_jpeg, self.mark)


def read_encoded(picture: Picture) -> bytes:
    """A damaged JPEG often decodes without a word, so a file that was inspected must still have the same bytes."""
    if picture.stored:
        return read_record(picture.stored) if isinstance(picture.stored, Record) else picture.stored
    try:
        content = picture.path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read the image {picture.path}: {error.strerror}. Restore it.") from error
    if picture.mark and not is_marked_file(picture.mark, content):
        raise UserError(
            f"The image {picture.path} was damaged or changed: it is not the file that was checked. Restore it."
        )
    return content


def read_picture(picture: Picture) -> Pixels:
    flags = cv2.IMREAD_COLOR_RGB | (0 if picture.apply_exif else cv2.IMREAD_IGNORE_ORIENTATION)
    try:
        pixels = cv2.imdecode(np.frombuffer(read_encoded(picture), np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise UserError(f"Cannot read the image {picture.path}. Restore it, or remove it from the labels.")
    return pixels


def inspect_images(paths: list[Path]) -> list[Header | str]:
    """For each file its header, or the reason why it is unusable."""
    with _without_pillows_limit(), ThreadPoolExecutor() as pool:
        headers = pool.map(_inspect, paths)
        return list(tqdm(headers, "Checking pictures", len(paths), leave=False, disable=None, delay=1))


def inspect_image(path: Path) -> Header | str:
    """Of a photo that is read at once, and so needs no mark to know it by."""
    with _without_pillows_limit():
        return _inspect(path, marked=False)


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Our own applies instead. Pillow's is one for the process, so callers take turns."""
    with _PILLOWS_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _inspect(path: Path, marked: bool = True) -> Header | str:
    try:
        with Image.open(path) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                return f"over the limit of {MAX_PIXELS // 10**6} megapixels"
            # Decoding finds truncated files. A draft does so at an eighth of a JPEG's size.
            image.draft("L", (1, 1))
            image.load()
            turn = image.getexif().get(ExifTags.Base.Orientation, 1)
            mark = make_mark(path, (width, height), image) if marked else b""
            return Header(width, height, turn, image.format == "JPEG", mark)
    except FileNotFoundError:
        return "missing"
    except OSError, ValueError, SyntaxError:
        return "not a whole, readable image"


def write_image(path: Path, pixels: Pixels) -> None:
    write_atomically(path, encode_image(pixels, path.suffix))


def encode_image(pixels: Pixels, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
