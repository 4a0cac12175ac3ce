"""Videos made and read with PyAV alone."""

from fractions import Fraction

import av
import numpy as np


def write_video(path, pictures, times=None, codec="libx264", prepare=None, sound=0, **options):
    """`times` are in milliseconds, by default ten frames a second. `sound` is seconds of silence."""
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, rate=10)
        audio = container.add_stream("aac", rate=8000) if sound else None
        stream.cctx.height, stream.cctx.width = pictures[0].shape[:2]
        stream.cctx.pix_fmt = "yuv444p" if codec == "libx264" else "yuv420p"  # the first allows odd sides
        if times:
            stream.cctx.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = (times[index], Fraction(1, 1000)) if times else (index, Fraction(1, 10))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), "f"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


def read_video(path):
    """The frames' times and pixels."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


def noise(count, size=(48, 64)):
    return list(np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8))
