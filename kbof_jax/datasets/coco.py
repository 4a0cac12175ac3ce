"""COCO keypoint labels."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import read_json
from kbof_jax.datasets.coco_skeleton import read_skeleton
from kbof_jax.datasets.json_records import has_category, identifier, numbers, records
from kbof_jax.datasets.records import HIDDEN, UNLABELLED, VISIBLE, Dataset, ImageId, Labels
from kbof_jax.media.images import Picture

_AREA_OF_BOX = 0.53  # the share of its box that a COCO person covers, on average
_OTHER_CATEGORY = "of other categories have keypoints, and were left out"


def read_coco(path: Path, images: Path) -> Dataset:
    """Read one annotation file. Its pictures are taken to lie under `images`, and are not opened."""
    document = read_json(path)
    if not isinstance(document, dict) or "images" not in document:
        raise UserError(f"{path} is not a COCO annotation file: it has no 'images' list. Export as COCO keypoints.")
    category = _keypoint_category(path, records(document.get("categories", []), f"{path}: 'categories'"))
    category_id = identifier(category, "id", f"{path}: the keypoint category")
    skeleton, notes = read_skeleton(category, path)
    pictures = _read_pictures(path, records(document["images"], f"{path}: 'images'"), images)
    annotations = records(document.get("annotations", []), f"{path}: 'annotations'")
    labels, derived = _read_labels(path, annotations, category_id, list(pictures), len(skeleton.joints))
    notes += [f"{count} annotations {what}." for what, count in derived.items() if count]
    return Dataset(path.name, skeleton, category_id, tuple(pictures), tuple(pictures.values()), labels, tuple(notes))


def _keypoint_category(path: Path, categories: list[dict[str, Any]]) -> dict[str, Any]:
    found = [category for category in categories if category.get("keypoints")]
    if not found:
        raise UserError(f"{path} has no category with a 'keypoints' list of joint names. Export as COCO keypoints.")
    if len(found) > 1:
        names = first_few([category.get("name") for category in found])
        raise UserError(f"{path} has {len(found)} keypoint categories ({names}). Keep one of them in the file.")
    return found[0]


def _read_pictures(path: Path, entries: list[dict[str, Any]], folder: Path) -> dict[ImageId, Picture]:
    pictures: dict[ImageId, Picture] = {}
    for index, entry in enumerate(entries):
        where = f"{path}: images[{index}]"
        image_id = identifier(entry, "id", where)
        if not isinstance(entry.get("file_name"), str):
            raise UserError(f"{where} needs a 'file_name'.")
        # A size of 0 is unknown until the file is opened.
        width, height = (int(numbers(entry.get(side) or 0, (), f"{where}: '{side}'")) for side in ("width", "height"))
        picture = Picture(folder / entry["file_name"].replace("\\", "/"), width, height)
        if pictures.setdefault(image_id, picture) != picture:
            raise UserError(f"{where} repeats the id {image_id!r} of another picture. Give each its own id.")
    # pycocotools breaks ties between scores in the order of the ids.
    return dict(sorted(pictures.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _read_labels(
    path: Path, entries: list[dict[str, Any]], category_id: int | str, image_ids: list[ImageId], joints: int
) -> tuple[Labels, Counter[str]]:
    picture_index = {str(image_id): index for index, image_id in enumerate(image_ids)}
    derived: Counter[str] = Counter()
    rows = []
    for index, entry in enumerate(entries):
        where = f"{path}: annotations[{index}] (id {entry.get('id')})"
        if not has_category(entry, category_id, where):
            derived[_OTHER_CATEGORY] += bool(entry.get("keypoints"))
            continue
        picture = picture_index.get(str(identifier(entry, "image_id", where)))
        if picture is None:
            raise UserError(f"{where} has the image_id {entry['image_id']!r}, which is not in 'images'. Add it there.")
        keypoints, flags = _read_keypoints(entry.get("keypoints") or [0] * 3 * joints, joints, where)
        box = numbers(entry.get("bbox") or [0] * 4, (4,), f"{where}: 'bbox'")
        if box[2:].min() <= 0 and flags.any():
            labelled = keypoints[flags > UNLABELLED]
            box = np.concatenate([labelled.min(axis=0), np.ptp(labelled, axis=0) + 1])
            derived["have no usable bbox, so it was taken from their joints"] += 1
        area = float(numbers(entry.get("area") or 0, (), f"{where}: 'area'"))
        if area <= 0:
            area = _AREA_OF_BOX * box[2] * box[3]
            derived[f"have no area, so it was taken as {_AREA_OF_BOX} of their box"] += bool(flags.any())
        crowd = numbers(entry.get("iscrowd") or 0, (), f"{where}: 'iscrowd'") > 0
        rows.append((picture, keypoints, flags, box, area, crowd))
    if derived[_OTHER_CATEGORY] and not rows:
        raise UserError(f"{path}: no annotation has the keypoint category's id, {category_id}. Give them that id.")
    rows.sort(key=lambda row: row[0])
    forms = ((int, ()), (float, (joints, 2)), (int, (joints,)), (float, (4,)), (float, ()), (bool, ()))
    columns: Any = (
        np.array([row[i] for row in rows], kind).reshape(-1, *shape) for i, (kind, shape) in enumerate(forms)
    )
    return Labels(*columns), derived


def _read_keypoints(value: object, joints: int, where: str) -> tuple[np.ndarray, np.ndarray]:
    triples = numbers(value, (3 * joints,), f"{where}: 'keypoints'", finite=False).reshape(joints, 3)
    flags = triples[:, 2]
    if not ((flags == UNLABELLED) | (flags == HIDDEN) | (flags == VISIBLE)).all():
        raise UserError(f"{where}: each joint must be x, y and a flag of 0 (unlabelled), 1 (hidden) or 2 (visible).")
    keypoints = np.where(flags[:, None] > UNLABELLED, triples[:, :2], 0.0)
    if not np.isfinite(keypoints).all():
        raise UserError(f"{where}: a labelled joint has no finite position. Correct it, or set its flag to 0.")
    return keypoints, flags
