"""What names a video: a file, a camera or a stream's address. PyAV is not loaded here."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_SUFFIX = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|mts|m2ts|ts|wmv|flv|3gp|ogv|h264|y4m)", re.IGNORECASE)
_STREAM = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt)://", re.IGNORECASE)
_CAMERA = re.compile(r"camera(?::(\d+))?|/dev/video(\d+)|(\d{1,2})")
_SECRETS = re.compile(r"(?<=://).*@|[?#].*", re.DOTALL)


@dataclass(frozen=True, repr=False)
class VideoSource:
    kind: Literal["file", "camera", "stream"]
    address: str  # a path, a camera's number or a URL

    def __str__(self) -> str:
        """Fit to be written down: a stream's password and query are left out."""
        if self.kind == "stream":
            return _SECRETS.sub("", self.address)
        return f"camera:{self.address}" if self.kind == "camera" else self.address

    @property
    def path(self) -> Path:
        """The file, or a name in its place."""
        return Path(self.address if self.kind == "file" else self.kind)


def name_video(source: str | int | os.PathLike) -> VideoSource:
    """Only text can name a stream or a camera, and a file or folder of that name comes first."""
    text = str(source) if isinstance(source, int) else os.fspath(source)
    if isinstance(source, str) and _STREAM.match(text):
        return VideoSource("stream", text)
    camera = None if isinstance(source, os.PathLike) else _CAMERA.fullmatch(text)
    if camera and (isinstance(source, int) or not (Path(text).is_file() or Path(text).is_dir())):
        return VideoSource("camera", camera[camera.lastindex] if camera.lastindex else "0")
    return VideoSource("file", str(Path(text)))


def is_video(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix))
