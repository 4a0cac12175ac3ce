"""From a video's frames to tracked poses."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.poses import Poses
from kbof_jax.core.threads import map_ahead
from kbof_jax.media.images import Pixels
from kbof_jax.media.video_reader import Frame
from kbof_jax.tracking.tracker import Tracker

_FRAMES_AT_ONCE = 2


@dataclass(frozen=True)
class TrackedFrame(Frame):
    poses: Poses


def track_in_turn(frames: Iterable[Frame], follow: Callable[[float, Pixels], Poses]) -> Generator[TrackedFrame]:
    """For a way of predicting that needs the frame before."""
    for frame in frames:
        yield _tracked(frame, follow(frame.time, frame.pixels))


def track_ahead(
    frames: Iterable[Frame], predict: Callable[[Pixels], Poses], tracker: Tracker
) -> Generator[TrackedFrame]:
    """For one that takes each frame alone, so that several can be under way."""
    faults: list[UserError] = []
    for frame, poses in map_ahead(lambda f: (f, predict(f.pixels)), until_fault(frames, faults), _FRAMES_AT_ONCE):
        yield _tracked(frame, tracker.update(frame.time, frame.pixels, poses))
    if faults:
        raise faults[0]


def until_fault[Item](items: Iterable[Item], faults: list[UserError]) -> Generator[Item]:
    """Ends in place of raising, so that the items under way are not lost with a video that ends early."""
    try:
        yield from items
    except UserError as error:
        faults.append(error)


def _tracked(frame: Frame, poses: Poses) -> TrackedFrame:
    """With the poses that have a track, in its order."""
    assert poses.track_ids is not None
    order = np.argsort(poses.track_ids)
    return TrackedFrame(**vars(frame), poses=poses[order[poses.track_ids[order] > 0]])
