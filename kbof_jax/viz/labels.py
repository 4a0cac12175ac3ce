"""A data set's labels, drawn on its pictures."""

import cv2
import numpy as np

from kbof_jax.core.crop import Affine, Size, box_windows, grid_to_image, to_grid
from kbof_jax.core.poses import Poses
from kbof_jax.datasets.records import UNLABELLED, Dataset, Labels
from kbof_jax.media.crops import warp_smoothly
from kbof_jax.media.images import Pixels, read_picture
from kbof_jax.viz.pictures import contact_sheet
from kbof_jax.viz.skeletons import draw_pose, draw_poses

_COLUMNS, _ROWS = 4, 3
_TILE, _PORTRAIT, _CASE = (330, 440), (800, 800), (256, 256)
_BOX_COLOUR, _TEXT_COLOUR = (80, 255, 120), (255, 240, 60)


def draw_labels(dataset: Dataset) -> Pixels:
    """Evenly spaced pictures, each framed round its subjects, with their boxes and skeletons."""
    subjects, tiles = dataset.subjects, []
    labelled = np.unique(subjects.pictures)
    for index in np.unique(labelled[np.linspace(0, len(labelled) - 1, _COLUMNS * _ROWS).astype(int)]):
        own = subjects[subjects.pictures == index]
        start, end = own.boxes[:, :2].min(axis=0), (own.boxes[:, :2] + own.boxes[:, 2:]).max(axis=0)
        tile = _draw(dataset, own, box_windows(np.array([[*start, *(end - start)]]), _TILE), _TILE)
        tiles.append(_write(tile, dataset.pictures[index].path.name[-48:], (4, 14)))
    columns = min(_COLUMNS, len(tiles))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
    return contact_sheet([tiles[start : start + columns] for start in range(0, len(tiles), columns)])


def draw_skeleton(dataset: Dataset) -> Pixels:
    """The largest of the most fully labelled subjects, with its limbs, and each joint's number from 1."""
    subjects = dataset.subjects
    labelled = subjects.flags > UNLABELLED
    best = subjects[np.lexsort((subjects.boxes[:, 2:].max(axis=1), labelled.sum(axis=1)))[-1:]]
    window = box_windows(best.boxes, _PORTRAIT)
    canvas, points = _draw(dataset, best, window, _PORTRAIT), to_grid(best.keypoints, window, _PORTRAIT)[0]
    for joint in np.flatnonzero(best.flags[0]):
        _write(canvas, str(joint + 1), tuple(np.add(points[joint].clip(-1e4, 1e4), (7, -7)).astype(int).tolist()))
    return canvas


def draw_case(dataset: Dataset, row: int, predicted: np.ndarray) -> Pixels:
    """One label's joints as dots, with the pose that it is judged by, unless that is NaN."""
    label = dataset.labels[np.array([row])]
    window = box_windows(label.boxes, _CASE)
    canvas = warp_smoothly(read_picture(dataset.pictures[label.pictures[0]]), grid_to_image(window, _CASE)[0], _CASE)
    truth, is_labelled = to_grid(label.keypoints, window, _CASE)[0], label.flags[0] > UNLABELLED
    found = truth if np.isnan(predicted).any() else to_grid(predicted[None], window, _CASE)[0]
    if found is not truth:
        canvas = draw_pose(canvas, found, is_labelled.astype(float), dataset.skeleton)
    for start, end in np.stack([truth, found], axis=1)[is_labelled].clip(-1e4, 1e4).round().astype(int).tolist():
        cv2.line(canvas, start, end, _BOX_COLOUR, 1, cv2.LINE_AA)
        cv2.circle(canvas, start, 2, _BOX_COLOUR, -1, cv2.LINE_AA)
    return canvas


def _draw(dataset: Dataset, subjects: Labels, window: Affine, size: Size) -> Pixels:
    pixels = warp_smoothly(read_picture(dataset.pictures[subjects.pictures[0]]), grid_to_image(window, size)[0], size)
    windows = np.repeat(window, len(subjects), axis=0)
    corners = np.stack([subjects.boxes[:, :2], subjects.boxes[:, :2] + subjects.boxes[:, 2:]], axis=1)
    for start, end in to_grid(corners, windows, size).round().astype(int).tolist():
        cv2.rectangle(pixels, start, end, _BOX_COLOUR)
    keypoints, labelled = to_grid(subjects.keypoints, windows, size), (subjects.flags > UNLABELLED).astype(float)
    boxes = subjects.boxes * size[1] / window[0, 0, 0] / 2  # only their size counts, for the lines' width
    return draw_poses(pixels, Poses(keypoints, labelled, np.ones(len(subjects)), boxes), dataset.skeleton)


def _write(canvas: Pixels, text: str, corner: tuple[int, ...]) -> Pixels:
    text = text.encode("ascii", "replace").decode()  # a file's name may hold what no font has
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
    cv2.rectangle(canvas, (corner[0] - 1, corner[1] + 3), (corner[0] + width, corner[1] - height), (0, 0, 0), -1)
    return cv2.putText(canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, _TEXT_COLOUR, 1, cv2.LINE_AA)
