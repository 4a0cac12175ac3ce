"""Decoding a video into upright frames with their true times."""

import logging
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import av
import av.device
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from kbof_jax.core.errors import UserError, amount
from kbof_jax.core.threads import read_ahead
from kbof_jax.media.images import Pixels
from kbof_jax.media.video_sources import VideoSource

log = logging.getLogger(__name__)

_MOST_PIXELS = 70_000_000  # twice 8K
_PATIENCE_SECONDS = 15
_FRAMES_AHEAD, _LIVE_FRAMES_AHEAD = 4, 16
_MOST_DELAY_SECONDS = 0.3  # behind a live source
_SHORTEST_STEP_SECONDS = 1e-4
_END_TOLERANCE_SECONDS = 0.25
_CAMERA_FORMATS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}


@dataclass(frozen=True)
class Frame:
    index: int
    time: float  # seconds since the first frame
    duration: float
    pixels: Pixels


class Video:
    """An open source, to be read once."""

    def __init__(self, source: VideoSource) -> None:
        self.source, self._container = source, _open(source)
        moving = [s for s in self._container.streams.video if not s.disposition & s.disposition.attached_pic]
        if not moving or moving[0].cctx is None:
            self.close()
            raise UserError(f"{source} holds no video that can be read. Give an MP4, MOV, MKV, WebM or AVI file.")
        self._stream = max(moving, key=lambda stream: bool(stream.disposition & stream.disposition.default))
        if self._stream.cctx.width * self._stream.cctx.height > _MOST_PIXELS:
            self.close()
            raise UserError(f"{source} is over the limit of {_MOST_PIXELS // 10**6} megapixels. Scale it down.")
        has_end = self._container.duration or (self._container.size or 0) > 0
        self.is_live = source.kind == "camera" or (source.kind == "stream" and not has_end)
        self._is_unstamped = self.is_live and self._container.format.name == "mpjpeg"  # FFmpeg would assume 25 a second
        rate = self._stream.guessed_rate
        self._usual_seconds = rate.denominator / rate.numerator if rate else 1 / 25
        self.frame_count: int | None = self._stream.frames or None

    def close(self) -> None:
        """For one that will not be read."""
        self._container.close()

    def frames(self, should_stop: Callable[[], bool] = bool) -> Generator[Frame]:
        """Decoded ahead, on a thread. A live source's frames are skipped as far as is needed to keep up with it.

        Damage or an early end raises `UserError`, after every frame that could be read.
        """
        began, skipped = None, 0
        try:
            ahead = _LIVE_FRAMES_AHEAD if self.is_live else _FRAMES_AHEAD
            for frame, is_newest in read_ahead(self._decode(), ahead, should_stop):
                began = min(began or np.inf, monotonic() - frame.time)
                if self.is_live and not is_newest and monotonic() - began - frame.time > _MOST_DELAY_SECONDS:
                    skipped += 1
                else:
                    yield frame
        finally:
            if skipped:
                log.warning(f"Skipped {amount(skipped, 'frame')} to keep up with {self.source}.")

    def _decode(self) -> Generator[Frame]:
        reformatter, start, last, size = VideoReformatter(), 0.0, None, None
        with self._container:
            for index, frame in enumerate(self._pictures()):
                expected, stamp = last.time + last.duration if last else 0.0, self._stamp(frame)
                # A clock that stands still or jumps back, as between joined files, goes on from the frame before.
                if stamp is not None and (last is None or stamp - start <= last.time + _SHORTEST_STEP_SECONDS):
                    start = stamp - expected
                size = size or (round(frame.width * float(self._stream.sample_aspect_ratio or 1)), frame.height)
                try:
                    pixels = _upright(reformatter.reformat(frame, *size, "rgb24").to_ndarray(), frame)
                except av.FFmpegError as error:
                    raise UserError(
                        f"{self.source} has colours that cannot be made RGB. Export it as BT.709."
                    ) from error
                duration = frame.duration * float(self._stream.time_base) or self._usual_seconds
                yield (last := Frame(index, expected if stamp is None else stamp - start, duration, pixels))
            if last is None:
                raise UserError(f"No frame of {self.source} can be decoded. Copy or export the video again.")

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        if self._is_unstamped:
            return monotonic()
        ticks = frame.dts if self._container.format.name == "avi" else frame.best_effort_timestamp  # AVI has no others
        return None if ticks is None else ticks * self._stream.time_base.numerator / self._stream.time_base.denominator

    def _pictures(self) -> Iterator[av.VideoFrame]:
        container, stream, reached, damaged = self._container, self._stream, 0.0, 0
        offset, cause = (container.start_time or 0) / av.time_base, ""
        try:
            for packet in container.demux():  # all streams, as the stated length may be the sound's
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(reached, (stamp + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream.index == stream.index and packet.size:
                    try:
                        frames = stream.decode(packet)
                    except av.FFmpegError:
                        frames, damaged = [], damaged + 1
                    damaged += sum(frame.is_corrupt or bool(frame.decode_error_flags) for frame in frames)
                    yield from frames
        except av.FFmpegError as error:
            cause = f" ({error.strerror})"
        try:
            yield from stream.decode(None)
        except av.FFmpegError:
            damaged += 1
        stated = self._stated_seconds()
        if cause or stated - (reached - offset) > _END_TOLERANCE_SECONDS + self._usual_seconds:
            length = f" of {stated:.1f}" if stated else ""
            advice = "Check the connection." if self.source.kind != "file" else "Copy or export the video again."
            raise UserError(
                f"{self.source} ends early, after {max(0, reached - offset):.1f}{length} seconds{cause}. {advice}"
            )
        if damaged and not self.is_live:  # a stream is often joined between two key frames
            raise UserError(f"{self.source} has {amount(damaged, 'damaged frame')}. Copy or export the video again.")

    def _stated_seconds(self) -> float:
        container = self._container
        if container.format.name == "avi":  # FFmpeg shortens the duration of one that is cut off
            return self._stream.frames * float(self._stream.time_base)
        is_guess = container.duration_estimation_method == "bitrate"
        counts_from_0 = container.format.name in ("matroska,webm", "flv", "asf")  # not from the first frame
        length = (container.duration or 0) - counts_from_0 * (container.start_time or 0)
        return 0 if is_guess or not container.duration else length / av.time_base


def _open(source: VideoSource) -> Any:
    try:
        if source.kind == "file":  # a playlist in disguise must not reach the network
            return av.open(Path(source.address), options={"protocol_whitelist": "file"})
        if source.kind == "stream":
            return av.open(source.address, options={"tls_verify": "1"}, timeout=_PATIENCE_SECONDS)
        return _open_camera(int(source.address))
    except av.FFmpegError as error:
        if source.kind != "file":
            raise UserError(f"Cannot open {source}: {error.strerror}. Check that it is on, and yours to use.") from None
        if not Path(source.address).exists():
            raise UserError(f"{source} does not exist. Check the path.") from error
        raise UserError(
            f"{source} cannot be opened as a video: {error.strerror}. If it was cut off, copy or export it again."
        ) from error


def _open_camera(number: int) -> Any:
    kind = _CAMERA_FORMATS.get(sys.platform, "v4l2")
    if kind == "dshow":
        names = [own.name for own in av.device.enumerate_input_devices(kind) if "video" in own.media_types]
        if number >= len(names):
            raise UserError(f"There is no camera:{number}, as this machine has {amount(len(names), 'camera')}.")
        return av.open(f"video={names[number]}", format=kind)
    if kind == "avfoundation":  # its default of 29.97 is a rate that few cameras offer
        return av.open(str(number), format=kind, options={"framerate": "30"})
    return av.open(f"/dev/video{number}", format=kind)


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> Pixels:
    """The display matrix takes a stored (x, y) to (ax + cy, bx + dy), which covers turns and mirrors alike."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        if abs(b) > abs(a):
            pixels, a, d = cv2.transpose(pixels), c, b
        if a < 0 or d < 0:
            pixels = cv2.flip(pixels, -1 if a < 0 and d < 0 else int(a < 0))
    return np.ascontiguousarray(pixels)
