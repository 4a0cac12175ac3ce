"""A few bytes that recognise a picture, so that a model can say which ones it was trained on."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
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


def join_marks(marks: Iterable[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(set(marks)))).decode()


def split_marks(text: str) -> list[bytes]:
    content = base64.b64decode(text)
    return [content[start : start + _MARK] for start in range(0, len(content) - _MARK + 1, _MARK)]


def recognise(marks: Sequence[bytes], known: list[bytes]) -> np.ndarray:
    """Which pictures are known: as the same file under any name, or saved again under the same name and size."""
    contents = {mark[:_DIGEST] for mark in known}
    return np.array([mark[:_DIGEST] in contents for mark in marks], bool) | match_namesakes(marks, known)


def match_namesakes(marks: Sequence[bytes], known: list[bytes]) -> np.ndarray:
    """Which pictures look like a known one of their name and size.

    Neither the name nor the thumbnail would do alone: videos share names of frames, and their frames look alike.
    """
    namesakes = defaultdict(list)
    for mark in known:
        namesakes[mark[_DIGEST : 2 * _DIGEST]].append(mark[2 * _DIGEST :])

    def has_match(mark: bytes) -> bool:
        return any(
            all(abs(a - b) <= _RECOMPRESSION_NOISE for a, b in zip(mark[2 * _DIGEST :], thumbnail, strict=True))
            for thumbnail in namesakes.get(mark[_DIGEST : 2 * _DIGEST], [])
        )

    return np.array([has_match(mark) for mark in marks], bool)
