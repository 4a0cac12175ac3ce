"""The boxes that detection results, COCO labels or a data set give to loose photos."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import read_json
from kbof_jax.datasets.coco_results import ends_alike
from kbof_jax.datasets.json_records import category_of, identifier, numbers, records
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_all

_PERSON = {"1": 0}


def read_photo_boxes(path: Path, photos: list[Path]) -> list[Float[np.ndarray, "n 5"]]:
    """For each photo, rows of x, y, width, height and score. Entries for other images are passed over.

    An entry names its photo by `file_name`, or by an `image_id` that is the file's name, as 885 is 000000000885.jpg's.
    """
    if path.is_dir():
        return _of_data_set(path, photos)
    document = read_json(path)
    results = _as_results(document, path) if isinstance(document, dict) and "annotations" in document else document
    entries = [(entry, f"{path}: entry {index}") for index, entry in enumerate(records(results, str(path)))]
    if len({str(entry["category_id"]) for entry, _ in entries if "category_id" in entry}) > 1:
        entries = [(entry, where) for entry, where in entries if category_of(entry, _PERSON, where) is not None]
        if not entries:
            raise UserError(f"{path} has several categories, and none is COCO's person, 1. Keep only one.")
    by_name, by_id = defaultdict(list), defaultdict(list)
    for index, photo in enumerate(photos):
        by_name[photo.name].append(index)
        by_id[_plain_id(photo.stem)].append(index)

    rows: list[list[list[float]]] = [[] for _ in photos]
    matched = False
    for entry, where in entries:
        if "file_name" in entry:
            name = Path(str(entry["file_name"]).replace("\\", "/"))
            found = [index for index in by_name.get(name.name, []) if ends_alike(photos[index].absolute(), name)]
        else:
            found = by_id.get(_plain_id(str(identifier(entry, "image_id", where))), [])
        if len({photos[index] for index in found}) > 1:
            names = first_few([photos[index] for index in found])
            raise UserError(f"{where} fits several photos ({names}). Give it a file_name with its folder.")
        box = numbers(entry.get("bbox"), (4,), f"{where}: 'bbox'")
        score = numbers(entry.get("score"), (), f"{where}: 'score'")
        if not 0 <= score <= 1 or box[2:].min() < 0:
            raise UserError(f"{where} needs a score in 0..1, and a bbox of x, y, width and height. Correct it.")
        matched |= bool(found)
        for index in found if box[2:].min() > 0 else []:
            rows[index].append([*box, float(score)])
    if entries and not matched:
        raise UserError(f"No entry of {path} is for these photos. Give each entry the file_name of its photo.")
    return [np.array(own).reshape(-1, 5) for own in rows]


def _of_data_set(folder: Path, photos: list[Path]) -> list[Float[np.ndarray, "n 5"]]:
    """The labelled subjects of those photos that are the data set's own pictures."""
    rows = defaultdict(list)
    for split in open_all(Source(folder)).values():
        subjects = split.labels[split.labels.scored]
        for picture, box in zip(subjects.pictures, subjects.boxes, strict=True):
            rows[split.pictures[picture].path.resolve()].append((*box, 1))
    if not any(photo.resolve() in rows for photo in photos):
        raise UserError(
            f"None of these photos is a labelled picture of {folder}. Give its own pictures, or other --boxes."
        )
    return [np.array(list(dict.fromkeys(rows[photo.resolve()]))).reshape(-1, 5) for photo in photos]


def _as_results(document: dict[str, Any], path: Path) -> list[dict[str, Any]]:
    """Labelled boxes as certain detections. Where skeletons are drawn, only their boxes are subjects'."""
    images, categories, annotations = (
        records(document.get(key, []), f"{path}: '{key}'") for key in ("images", "categories", "annotations")
    )
    names = {str(image.get("id")): image.get("file_name") for image in images}
    posed = {str(category.get("id")) for category in categories if category.get("keypoints")}
    posed &= {str(entry.get("category_id")) for entry in annotations}
    return [
        {"file_name": names.get(str(entry.get("image_id"))), "bbox": entry.get("bbox"), "score": 1}
        | ({} if posed else {"category_id": entry.get("category_id", 1)})
        for entry in annotations
        if not entry.get("iscrowd") and (not posed or str(entry.get("category_id")) in posed)
    ]


def _plain_id(text: str) -> str:
    return text.lstrip("0") if text.isdigit() else text
