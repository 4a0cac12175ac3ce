"""One video of `kbof predict`. Decoding, the networks and drawing each have a thread."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from kbof_jax.core.errors import UserError, amount
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.core.threads import map_ahead
from kbof_jax.inference.pose_files import PoseFiles
from kbof_jax.inference.video import TrackedFrame, until_fault
from kbof_jax.media.drawings import SIGNATURE
from kbof_jax.media.video_reader import Frame, Video
from kbof_jax.media.video_writer import writing_video
from kbof_jax.viz.skeletons import draw_poses


def write_tracked(
    video: Video, tracked: Iterator[TrackedFrame], skeleton: Skeleton, files: PoseFiles, drawing: Path | None
) -> str:
    """Returns a summary. A video that ends early raises `UserError`, once all of its frames are written."""
    faults: list[UserError] = []
    frames, count, numbers = until_fault(tracked, faults), 0, set()
    with ExitStack() as stack:
        if drawing and (first := next(frames, None)):
            add = stack.enter_context(writing_video(drawing, first, SIGNATURE))
            drawn = map_ahead(lambda frame: _draw(frame, skeleton, add), chain([first], frames), threads=1)
            frames = stack.enter_context(closing(drawn))
        for frame in tqdm(frames, video.source.path.name, video.frame_count, leave=False, disable=None, unit="frame"):
            height, width = frame.pixels.shape[:2]
            facts = {"frame": frame.index, "time": round(frame.time, 6), "width": width, "height": height}
            files.add(str(video.source), frame.poses, **facts, **({"drawing": drawing.name} if drawing else {}))
            assert frame.poses.track_ids is not None
            count += 1
            numbers.update(frame.poses.track_ids.tolist())
    if faults:
        raise (
            UserError(f"{faults[0]} The {amount(count, 'frame')} that could be read are written.")
            if count
            else faults[0]
        )
    return f"Followed {amount(len(numbers), 'subject')} through {amount(count, 'frame')} of {video.source}."


def _draw(frame: TrackedFrame, skeleton: Skeleton, add: Callable[[Frame], None]) -> TrackedFrame:
    add(replace(frame, pixels=draw_poses(frame.pixels, frame.poses, skeleton)))
    return frame
