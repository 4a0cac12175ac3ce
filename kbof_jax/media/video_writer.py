"""Drawn videos, as H.264 in MP4 that browsers play."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import replacing_path
from kbof_jax.media.video_reader import Frame

_TICKS = 90_000  # a second
_BT709 = 1
# Without B-frames, frames come out in the order in which they went in.
_ENCODING = {"preset": "veryfast", "crf": "23", "bf": "0"}


@contextmanager
def writing_video(path: Path, first: Frame, signature: str) -> Iterator[Callable[[Frame], None]]:
    """A function that adds a frame, at its own time. The file appears, whole, when the block ends."""
    try:
        with replacing_path(path) as partial, _encoding(partial, first, signature) as add:
            yield add
    except av.FFmpegError as error:
        advice = "Check the free space, or pass --no-drawings"
        raise UserError(f"Cannot write {path}: {error.strerror}. {advice}.") from error


@contextmanager
def _encoding(path: Path, first: Frame, signature: str) -> Iterator[Callable[[Frame], None]]:
    with av.open(path, "w", "mp4", container_options={"movflags": "faststart"}) as container:
        container.metadata["comment"] = signature
        height, width = (side + side % 2 for side in first.pixels.shape[:2])  # browsers need even sides
        rate = Fraction(1 / min(first.duration, 1)).limit_denominator(1001)  # only a hint to the encoder
        stream = container.add_stream("h264", rate, _ENCODING)
        codec, reformatter = stream.cctx, VideoReformatter()
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.time_base = stream.time_base = Fraction(1, _TICKS)

        durations: deque[int] = deque()  # the encoder drops them, and the last one sets the video's length

        def encode(picture: av.VideoFrame | None) -> None:
            for packet in stream.encode(picture):
                packet.duration = durations.popleft()
                container.mux(packet)

        def add(frame: Frame) -> None:
            pixels = frame.pixels
            if pixels.shape[:2] != (height, width):
                pixels = np.pad(pixels, ((0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)), mode="edge")
            picture = reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(pixels),
                width,
                height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            picture.pts, picture.time_base = round(frame.time * _TICKS), Fraction(1, _TICKS)
            durations.append(round(frame.duration * _TICKS))
            encode(picture)

        yield add
        encode(None)


def signature_of(path: Path) -> str | None:
    try:
        with av.open(path, format="mp4") as container:
            return container.metadata.get("comment")
    except av.FFmpegError:
        return None
