"""Finding and reading the photos that users bring. Unlike a data set's pictures, they are always turned upright."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.process import core_count
from kbof_jax.core.threads import map_ahead
from kbof_jax.media.drawings import is_drawing
from kbof_jax.media.images import MAX_PIXELS, Picture, Pixels, inspect_image, read_picture
from kbof_jax.media.video_sources import VideoSource, is_video, name_video

_MOST_AT_ONCE = 8
_LARGE_PIXELS, _ONE_LARGE_PHOTO = 50_000_000, Lock()
# HEIC cannot be read, but is listed so that such photos are reported instead of passed over.
_HEIC = {".heic", ".heif"}
_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".avif",
    ".ppm",
    ".pgm",
} | _HEIC


def list_photos(*sources: str | os.PathLike) -> list[Path]:
    """Each file given, and the photos in and below each folder, by name. Hidden files and our drawings are left out."""
    paths: list[Path] = []
    for source in map(Path, sources):
        found = sorted(_files_below(source, is_photo)) if source.is_dir() else [source]
        if not found:
            raise UserError(f"{source} holds no photos. Give a folder with JPEG, PNG or WebP files.")
        paths += found
    return paths


def list_sources(*names: str) -> tuple[list[Path], list[VideoSource]]:
    """As `list_photos`, with the videos, cameras and streams beside them."""
    photos: list[Path] = []
    videos: list[VideoSource] = []
    for source in map(name_video, names):
        if source.kind != "file":
            namesakes = sum(str(replace(other, number=1)) == str(source) for other in videos)
            videos.append(replace(source, number=namesakes + 1))
            continue
        found = [source.path]
        if source.path.is_dir() and not (found := sorted(_files_below(source.path, _is_photo_or_video))):
            raise UserError(f"{source} holds no photos or videos. Give a folder with JPEG, PNG, WebP or MP4 files.")
        photos += [path for path in found if not is_video(path)]
        videos += [name_video(path) for path in found if is_video(path)]
    return photos, videos


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def map_photos[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """A few photos are worked on at once, so that decoding, the networks and drawing overlap."""
    return map_ahead(function, items, min(core_count(), _MOST_AT_ONCE))


def read_photo(path: Path) -> Pixels:
    return _decode(check_photo(path))


@contextmanager
def open_photo(path: Path) -> Iterator[Pixels]:
    """As `read_photo`, for threads: they take turns at very large photos, so that memory does not grow with cores."""
    picture = check_photo(path)
    with _ONE_LARGE_PHOTO if picture.width * picture.height > _LARGE_PIXELS else nullcontext():
        yield _decode(picture)


def check_photo(path: Path) -> Picture:
    header = inspect_image(path)
    if isinstance(header, str):
        raise _unreadable(path, header)
    return header.picture(path, upright=True)


def as_pixels(array: np.ndarray) -> Pixels:
    """An array of RGB, RGBA or grey pixels as RGB."""
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
        raise UserError(
            f"An image must be an RGB uint8 array of shape (height, width, 3), not {array.dtype} {array.shape}. "
            "Give several images as a list."
        )
    if array.size // channels > MAX_PIXELS:
        raise UserError(f"The image is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down.")
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(array)[..., :3], (*array.shape[:2], 3)))


def _is_photo_or_video(path: Path) -> bool:
    return is_photo(path) or is_video(path)


def _decode(picture: Picture) -> Pixels:
    try:
        return read_picture(picture)
    except UserError as error:
        raise _unreadable(picture.path, "in a format that cannot be read") from error


def _files_below(folder: Path, is_wanted: Callable[[Path], bool]) -> Iterable[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if is_wanted(path) and not is_drawing(path))


def _unreadable(path: Path, reason: str) -> UserError:
    if reason == "missing":
        return UserError(f"{path} does not exist. Check the path.")
    if is_video(path):
        return UserError(f"{path} is a video. Give it to `model.track`.")
    if path.suffix.lower() in _HEIC:
        reason = "in the HEIC format, which cannot be read"
    return UserError(
        f"{path} is {reason}. Give a whole JPEG, PNG or WebP file within {MAX_PIXELS // 10**6} megapixels."
    )
