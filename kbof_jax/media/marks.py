"""A few bytes that recognise a picture, so that a model can say which ones it was trained on."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

_DIGEST = 8
_THUMBNAIL = 6
_MARK = 2 * _DIGEST + _THUMBNAIL**2
_RECOMPRESSION_NOISE = 3  # grey levels


def make_mark(path: Path, size: tuple[int, int], image: Image.Image) -> bytes:
    """A digest of the file, a digest of its name and size, and a tiny grey thumbnail."""
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").digest()
    name = hashlib.sha256(ascii((path.stem, size)).encode()).digest()
    thumbnail = image.convert("L").resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX)
    return content[:_DIGEST] + name[:_DIGEST] + thumbnail.tobytes()


def is_marked_file(mark: bytes, content: bytes) -> bool:
    return hashlib.sha256(content).digest()[:_DIGEST] == mark[:_DIGEST]


def are_unchanged(marks: Iterable[bytes], known: list[bytes]) -> list[bool]:
    """Which pictures are known with the same bytes under the same name."""
    digests = {mark[: 2 * _DIGEST] for mark in known}
    return [mark[: 2 * _DIGEST] in digests for mark in marks]


def join_marks(marks: Iterable[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(set(marks)))).decode()


def split_marks(text: str) -> list[bytes]:
    content = base64.b64decode(text)
    return [content[start : start + _MARK] for start in range(0, len(content) - _MARK + 1, _MARK)]


def recognise(marks: Iterable[bytes], known: list[bytes]) -> np.ndarray:
    """Which pictures are known: as the same file under any name, or saved again under the same name and size.

    Neither the name nor the thumbnail would do alone: videos share names of frames, and their frames look alike.
    """
    contents, namesakes = {mark[:_DIGEST] for mark in known}, defaultdict(list)
    for mark in known:
        namesakes[mark[_DIGEST : 2 * _DIGEST]].append(mark[2 * _DIGEST :])

    def is_known(mark: bytes) -> bool:
        return mark[:_DIGEST] in contents or any(
            all(abs(a - b) <= _RECOMPRESSION_NOISE for a, b in zip(mark[2 * _DIGEST :], thumbnail, strict=True))
            for thumbnail in namesakes.get(mark[_DIGEST : 2 * _DIGEST], [])
        )

    return np.array([is_known(mark) for mark in marks], bool)
