"""Measure identities on generated clips with known tracks, and what smoothing does to jitter and lag.

python scripts/measure_tracking.py runs/bottom_up               # walking figures
python scripts/measure_tracking.py starter --people coco-small  # people cut from validation photos
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

import kbof_jax
from kbof_jax.core.poses import Poses
from kbof_jax.datasets.figures import draw_figures, random_pose, sized_figure
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.inference.pose_model import PoseModel
from kbof_jax.media.images import Pixels, read_picture
from kbof_jax.media.video_reader import Frame
from kbof_jax.media.video_writer import writing_video

Places = np.ndarray  # for each frame and subject, from 0 at the left to 1 at the right
Clip = Iterator[tuple[Pixels, np.ndarray]]  # each frame, with everyone's keypoints: hidden ones too, NaN if unlabelled

RATE, SECONDS = 25, 6
FIGURE_SIDE, PHOTO_SIZE = 192, (360, 640)
SAME_PLACE = 0.1  # the median distance of a pose's joints from the truth, in the subject's size
SENSOR_NOISE = 6


def crossing(count: int, random: np.random.Generator, rate: float | None = None) -> Places:
    """Everyone walks to and fro, evenly spread over the round, so that each meets each other head on."""
    phases = 2 * np.pi * np.arange(count) / count + random.uniform(-0.3, 0.3, count)
    return _walk(phases, np.full(count, random.uniform(0.7, 1.1) if rate is None else rate))


def huddled(count: int, random: np.random.Generator) -> Places:
    """Two groups that cross. Those of a group start on one spot, and may hide each other for the whole clip."""
    return _walk(np.arange(count) % 2 * np.pi + random.uniform(-0.4, 0.4, count), random.uniform(0.5, 1.1, count))


def _walk(phases: np.ndarray, rates: np.ndarray) -> Places:
    return (1 - np.cos(phases + rates * np.arange(RATE * SECONDS)[:, None] / RATE)) / 2


def figure_clip(seed: int, walks: Places) -> Clip:
    random, count = np.random.default_rng([seed, 99]), int(walks.shape[1])
    sizes, levels = random.uniform(62, 95, count), random.uniform(0, 1, count)
    strides = [[sized_figure(*random_pose(random), size) for _ in range(2)] for size in sizes]
    for places in walks:
        figures = []
        for (a, b), across, level in zip(strides, places, levels, strict=True):
            share = (1 + np.sin(12 * across)) / 2
            points = {name: share * a.points[name] + (1 - share) * b.points[name] for name in a.points}
            room = FIGURE_SIDE - np.maximum(a.extent, b.extent)
            figures.append(a._replace(points=points).moved(room * (across, level)))
        pixels, annotations = draw_figures(figures, FIGURE_SIDE, np.random.default_rng([seed, 98]))
        yield pixels, np.reshape([own["keypoints"] for own in annotations], (count, -1, 3))[..., :2]


def people_clip(dataset: Dataset, seed: int, walks: Places) -> Clip:
    """Each person is their photo's box, so they hide more of one another than real people do."""
    random, subjects, count = np.random.default_rng([seed, 99]), dataset.subjects, int(walks.shape[1])
    is_alone = np.bincount(dataset.labels.pictures)[subjects.pictures] == 1
    stands = (subjects.boxes[:, 3] > np.maximum(200, 2 * subjects.boxes[:, 2])) & (subjects.flags[:, 5:] > 0).all(1)
    cutouts = []
    for row in random.choice(np.flatnonzero(is_alone & stands), count, replace=False):
        (x, y, width, height), scale = (
            subjects.boxes[row].astype(int),
            random.uniform(170, 260) / subjects.boxes[row, 3],
        )
        photo = read_picture(dataset.pictures[subjects.pictures[row]])[y : y + height, x : x + width]
        joints = np.where(subjects.flags[row, :, None] > 0, (subjects.keypoints[row] - (x, y)) * scale, np.nan)
        cutouts.append((cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), joints))
    levels = random.uniform(0, 1, count)
    for places in walks:
        pixels, truth = np.full((*PHOTO_SIZE, 3), 128, np.uint8), []
        for (cutout, joints), across, level in zip(cutouts, places, levels, strict=True):
            top, left = (np.subtract(PHOTO_SIZE, cutout.shape[:2]) * (level, across)).astype(int)
            pixels[top : top + cutout.shape[0], left : left + cutout.shape[1]] = cutout
            truth.append(joints + np.array([left, top]))
        yield pixels, np.array(truth)


def write_clip(path: Path, clip: Clip) -> np.ndarray:
    """With a camera's noise. Returns the true keypoints."""
    pictures, truth = zip(*clip, strict=True)
    noise = np.random.default_rng(0)
    noisy = (
        (pixels + noise.normal(0, SENSOR_NOISE, pixels.shape)).clip(0, 255).astype(np.uint8) for pixels in pictures
    )
    frames = [Frame(index, index / RATE, 1 / RATE, pixels) for index, pixels in enumerate(noisy)]
    with writing_video(path, frames[0], "generated") as add:
        for frame in frames:
            add(frame)
    return np.array(truth)


def identity_counts(truth: np.ndarray, found: Iterable[Poses]) -> np.ndarray:
    """Twice the poses that have their subject's one identity, and all true and found poses. IDF1 is their ratio."""
    together: Counter[tuple[int, int]] = Counter()
    total = truth.shape[0] * truth.shape[1]
    for subjects, poses in zip(truth, found, strict=True):
        assert poses.track_ids is not None
        total += len(poses)
        for subject, joints in enumerate(subjects):
            size = (np.nanmax(joints, axis=0) - np.nanmin(joints, axis=0)).max()
            is_near = np.nanmedian(np.linalg.norm(poses.keypoints - joints, axis=-1), axis=1) < SAME_PLACE * size
            together.update((subject, number) for number in poses.track_ids[is_near].tolist())
    table = np.zeros((truth.shape[1], max((number for _, number in together), default=0) + 1))
    for pair, frames in together.items():
        table[pair] = frames
    return np.array([2 * table[linear_sum_assignment(table, maximize=True)].sum(), total])


def lone_track(model: PoseModel, path: Path, smooth: bool) -> np.ndarray:
    return np.array([frame.poses.keypoints[0] for frame in model.track(path, smooth=smooth)])


def jitter(track: np.ndarray) -> tuple[float, float]:
    """The root-mean-square move from frame to frame, and distance from the mean, once the filter has settled."""
    track = track[RATE:]
    return tuple(np.sqrt((own**2).sum(axis=-1).mean()) for own in (np.diff(track, axis=0), track - track.mean(axis=0)))


def lag(raw: np.ndarray, smoothed: np.ndarray, truth: np.ndarray) -> float:
    """The delay in seconds that best explains how the smoothed joints trail the raw ones."""
    velocity = np.nan_to_num(np.gradient(truth, axis=0)) * RATE
    return float(((raw - smoothed) * velocity).sum() / (velocity**2).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--people", type=Path, metavar="DATA")
    parser.add_argument("--huddled", action="store_true", help="with long occlusions, not only crossings")
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 120), metavar=("FIRST", "END"))
    options = parser.parse_args()
    model = kbof_jax.load(options.model)
    dataset = open_for_evaluation(Source(options.people)) if options.people else None

    with tempfile.TemporaryDirectory() as folder:
        path, counts = Path(folder, "clip.mp4"), []

        def make(seed: int, walks: Places) -> np.ndarray:
            return write_clip(path, people_clip(dataset, seed, walks) if dataset else figure_clip(seed, walks))

        for seed in range(*options.seeds):
            count, random = 2 + seed % 3, np.random.default_rng(seed)
            truth = make(seed, huddled(count, random) if options.huddled else crossing(count, random))
            found = [frame.poses for frame in model.track(path)]
            counts.append(own := identity_counts(truth, found))
            numbers = np.unique(np.asarray(Poses.joined(found).track_ids))
            print(f"Clip {seed}: {count} subjects, {len(numbers)} identities, IDF1 {own[0] / own[1]:.3f}")
        print(f"IDF1 {np.divide(*np.sum(counts, axis=0)):.3f} over {len(counts)} clips")

        make(seed, crossing(1, random, rate=0))
        before, after = (jitter(lone_track(model, path, smooth)) for smooth in (False, True))
        print(
            f"Still: {before[0]:.3f} -> {after[0]:.3f} px a frame, {before[1]:.3f} -> {after[1]:.3f} px from the mean"
        )
        for rate in (0.5, 3.0):
            truth = make(seed, crossing(1, random, rate))[:, 0]
            size = np.nanmax(truth[0, :, 1]) - np.nanmin(truth[0, :, 1])
            pace = np.nanmean(np.linalg.norm(np.gradient(truth, axis=0), axis=-1)) * RATE / size
            delay = lag(lone_track(model, path, False), lone_track(model, path, True), truth)
            print(f"At {pace:.1f} heights a second, smoothing adds a lag of {1000 * delay:.0f} ms")


if __name__ == "__main__":
    main()
