"""COCO's results lists: detected boxes, and predicted poses."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kbof_jax.core.crop import Boxes
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import read_json, write_json
from kbof_jax.core.poses import Poses
from kbof_jax.datasets.json_records import by_text, category_of, identifier, numbers, records
from kbof_jax.datasets.records import Dataset, Labels


class Detections(NamedTuple):
    pictures: Int[np.ndarray, " n"]
    boxes: Boxes
    scores: Float[np.ndarray, " n"]
    categories: Int[np.ndarray, " n"]


class Predictions(NamedTuple):
    pictures: Int[np.ndarray, " n"]
    poses: Poses
    categories: Int[np.ndarray, " n"]


def select_pictures[Rows: (Detections, Predictions)](rows: Rows, chosen: Bool[np.ndarray, " p"]) -> Rows:
    """Those that go with `Dataset.select_pictures`."""
    kept = chosen[rows.pictures]
    columns: list[Any] = [column[kept] for column in rows[1:]]
    return type(rows)((chosen.cumsum() - 1)[rows.pictures[kept]], *columns)


def read_detections(path: Path, dataset: Dataset) -> Detections:
    """Every box of the data set's categories that has an area, whatever its score."""
    rows = [
        (picture, *numbers(entry.get("bbox"), (4,), f"{where}: 'bbox'"), score, category)
        for picture, category, score, entry, where in _entries(path, dataset)
    ]
    table = np.array(sorted(rows, key=lambda row: row[0])).reshape(-1, 7)
    table = table[table[:, 3:5].min(axis=1) > 0]
    return Detections(table[:, 0].astype(int), table[:, 1:5], table[:, 5], table[:, 6].astype(int))


def read_predictions(path: Path, dataset: Dataset) -> Predictions:
    joints = len(dataset.skeleton.joints)
    pictures, categories, scores, triples, boxes = [], [], [], [], []
    entries = list(_entries(path, dataset))
    # As in pycocotools, a pose's size is that of its box if the first entry has one, and of its joints otherwise.
    has_boxes = bool(entries and entries[0][3].get("bbox"))
    for picture, category, score, entry, where in entries:
        pictures.append(picture)
        categories.append(category)
        scores.append(score)
        triples.append(numbers(entry.get("keypoints"), (3 * joints,), f"{where}: 'keypoints'"))
        if has_boxes:
            boxes.append(numbers(entry.get("bbox"), (4,), f"{where}: 'bbox'"))
    table = np.array(triples).reshape(-1, joints, 3)
    keypoints = table[..., :2]
    poses = Poses(keypoints, table[..., 2], np.array(scores), np.array(boxes) if has_boxes else joint_boxes(keypoints))
    return Predictions(np.array(pictures, int), poses, np.array(categories, int))


def joint_boxes(keypoints: Float[np.ndarray, "n j 2"]) -> Boxes:
    return np.concatenate([keypoints.min(axis=1), np.ptp(keypoints, axis=1)], axis=1)


def certain_predictions(keypoints: Float[np.ndarray, "n j 2"], labels: Labels) -> Predictions:
    """A pose for each of these labels, with every score 1."""
    poses = Poses(keypoints, np.ones(labels.flags.shape), np.ones(len(labels)), joint_boxes(keypoints))
    return Predictions(labels.pictures, poses, labels.categories)


def write_predictions(path: Path, predictions: Predictions, dataset: Dataset) -> None:
    poses = predictions.poses
    triples = np.concatenate([poses.keypoints, poses.keypoint_scores[..., None]], axis=-1)
    entries = [
        {
            "image_id": dataset.image_ids[picture],
            "category_id": dataset.category_ids[category],
            "keypoints": keypoints.ravel().tolist(),
            "score": float(score),
        }
        for picture, category, keypoints, score in zip(
            predictions.pictures, predictions.categories, triples, poses.scores, strict=True
        )
    ]
    if not np.array_equal(poses.boxes, joint_boxes(poses.keypoints)):  # the boxes decide APM and APL
        entries = [entry | {"bbox": box} for entry, box in zip(entries, poses.boxes.tolist(), strict=True)]
    write_json(path, entries, indent=None)


def _entries(path: Path, dataset: Dataset) -> Iterator[tuple[int, int, float, dict[str, Any], str]]:
    """The picture, category, score, entry and description of each result in one of the data set's categories."""
    by_id, known = by_text(dataset.image_ids), by_text(dataset.category_ids)
    by_name: dict[str, list[int]] = {}
    for index, picture in enumerate(dataset.pictures):
        by_name.setdefault(picture.path.name, []).append(index)

    entries = [(entry, f"{path}: entry {index}") for index, entry in enumerate(records(read_json(path), str(path)))]
    ours = [(*item, category) for item in entries if (category := category_of(item[0], known, item[1])) is not None]
    if entries and not ours:
        ids = first_few(dataset.category_ids)
        raise UserError(f"{path} has no entry with the labels' category_id, {ids}. Give them that id.")
    for entry, where, category in ours:
        if "image_id" in entry or "file_name" not in entry:
            image = str(identifier(entry, "image_id", where))
            found = [by_id[image]] if image in by_id else []
        else:
            image = str(entry["file_name"]).replace("\\", "/")
            found = [i for i in by_name.get(Path(image).name, []) if ends_alike(dataset.pictures[i].path, Path(image))]
        if len(found) != 1:
            raise UserError(
                f"{where} is for the image {image}, which {dataset.name} lists {len(found)} times. "
                "Use results made for these labels."
            )
        yield found[0], category, float(numbers(entry.get("score"), (), f"{where}: 'score'")), entry, where


def ends_alike(a: Path, b: Path) -> bool:
    return all(x == y for x, y in zip(reversed(a.parts), reversed(b.parts), strict=False))
