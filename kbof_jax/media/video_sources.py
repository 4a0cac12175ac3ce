"""What names a video: a file, a camera or a stream's address. PyAV is not loaded here."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kbof_jax.core.errors import UserError, suggest

_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|mts|m2ts|ts|wmv|flv|3gp|ogv|mxf|dv|h26[45]|y4m)", re.IGNORECASE
)
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "tcp", "srt")
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+)://(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_CAMERA = re.compile(r"camera(?::(\d+))?|/dev/video(\d+)|(\d{1,2})")


@dataclass(frozen=True, repr=False)
class VideoSource:
    kind: Literal["file", "camera", "stream"]
    address: str  # a path, a camera's number or a URL
    number: int = 1  # tells apart streams that would have one name

    def __str__(self) -> str:
        """Fit to be written down. A stream shows only its host, as cameras put passwords in paths and queries too."""
        if url := _URL.fullmatch(self.address) if self.kind == "stream" else None:
            host = "..." if "@" in url["rest"] else url["host"]  # it may then be the start of a password
            return f"{url['scheme']}://{host}{f' ({self.number})' * (self.number > 1)}"
        return f"camera:{self.address}" if self.kind == "camera" else self.address

    @property
    def path(self) -> Path:
        """The file, or a name in its place."""
        return Path(self.address if self.kind == "file" else self.kind)


def name_video(source: str | int | os.PathLike) -> VideoSource:
    """Only text can name a stream or a camera, and a file or folder of that name comes first."""
    text = str(source) if isinstance(source, int) else os.fspath(source)
    if isinstance(source, str) and (url := _URL.fullmatch(text)):
        if url["scheme"] not in _SCHEMES:
            raise UserError(
                f"Streams of the kind {url['scheme']}:// cannot be read. {suggest(url['scheme'], _SCHEMES)}"
            )
        return VideoSource("stream", text)
    camera = None if isinstance(source, os.PathLike) else _CAMERA.fullmatch(text)
    if camera and (isinstance(source, int) or not (Path(text).is_file() or Path(text).is_dir())):
        return VideoSource("camera", camera[camera.lastindex] if camera.lastindex else "0")
    return VideoSource("file", str(Path(text)))


def is_video(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix))
