"""COCO keypoint labels, as COCO, CVAT, COCO Annotator, Roboflow and research data sets write them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.joint_names import numbered_names
from kbof_jax.datasets.json_records import by_text, category_of, identifier, number_table, records, texts
from kbof_jax.datasets.readers.categories import Category, choose_categories, in_one_order
from kbof_jax.datasets.readers.labels import check_size, counted, make_labels
from kbof_jax.datasets.readers.paths import locate_pictures
from kbof_jax.datasets.records import Dataset, ImageId, Labels
from kbof_jax.datasets.skeletons.stated import stated_skeleton
from kbof_jax.datasets.source import Source
from kbof_jax.media.images import Picture

Entry = dict[str, Any]


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and "images" in document


def read_coco(path: Path, document: Entry, source: Source) -> Dataset:
    """One annotation file. Its pictures are looked for, but not opened."""
    entries = records(document.get("annotations") or [], f"{path}: 'annotations'")
    described = records(document.get("categories") or [], f"{path}: 'categories'")
    categories = _choose_categories(path, described, entries, source.category)
    check_size(path, len(entries), len(categories[0].joints))
    first = next((item for item in described if item.get("id") == categories[0].id), {})
    skeleton, notes = stated_skeleton(categories[0].joints, first, path)
    image_ids, pictures = _read_pictures(path, records(document["images"], f"{path}: 'images'"), source)
    labels, derived = _read_labels(path, entries, categories, by_text(image_ids))
    category_ids = tuple(category.id for category in categories)
    return Dataset(path.name, skeleton, category_ids, image_ids, pictures, labels, (*notes, *derived))


def _choose_categories(path: Path, described: list[Entry], entries: list[Entry], wanted: str | None) -> list[Category]:
    examples = {str(entry.get("category_id")): entry for entry in entries if entry.get("keypoints")}
    if not described:  # as in some research data sets
        described = [{"id": entry.get("category_id", 1)} for entry in examples.values()]
    has_names = any(item.get("keypoints") for item in described)
    found: dict[str, Category] = {}
    for index, item in enumerate(described):
        where = f"{path}: categories[{index}]"
        category_id = identifier(item, "id", where)
        joints = texts(item.get("keypoints") or [], f"{where}: 'keypoints'")
        if not has_names and (example := examples.get(str(category_id)) or examples.get("None")):
            triples = _flat(example["keypoints"])
            joints = numbered_names(len(triples) // 3 if isinstance(triples, list) else 0)
        if joints:
            found.setdefault(str(category_id), Category(category_id, str(item.get("name", category_id)), joints))
    if not found:
        raise _no_keypoints(path, described, entries)
    return choose_categories(path, list(found.values()), set(examples), wanted)


def _no_keypoints(path: Path, described: list[Entry], entries: list[Entry]) -> UserError:
    lack = f"none of its {len(entries)} annotations has keypoints" if entries else "it has no annotations"
    names = first_few([item.get("name") for item in described])
    listed = f", and none of its {len(described)} categories ({names}) lists any joints" if described else ""
    return UserError(
        f"{path} holds no poses: {lack}{listed}. Make one skeleton label whose points are the joints, not a label for "
        "each joint, draw it on the pictures, and export as COCO Keypoints."
    )


def _read_pictures(path: Path, entries: list[Entry], source: Source) -> tuple[tuple[ImageId, ...], tuple[Picture, ...]]:
    # A size of 0 is unknown until the file is opened.
    sides = [(entry.get("width") or 0, entry.get("height") or 0) for entry in entries]
    sizes = number_table(sides, (2,), lambda row: f"{path}: images[{row}]: 'width' and 'height'").clip(0, 2**31)
    described: dict[str, tuple[ImageId, str, list[int]]] = {}
    for index, (entry, size) in enumerate(zip(entries, sizes.astype(int).tolist(), strict=True)):
        where = f"{path}: images[{index}]"
        image_id, name = identifier(entry, "id", where), entry.get("file_name")
        if not isinstance(name, str) or not name or "\0" in name:
            raise UserError(f"{where} needs a 'file_name'.")
        if described.setdefault(str(image_id), (image_id, name, size))[1:] != (name, size):
            raise UserError(f"{where} repeats the id {image_id!r} of another picture. Give each its own id.")
    # pycocotools breaks ties between scores in the order of the ids.
    ordered = sorted(described.values(), key=lambda item: (isinstance(item[0], str), item[0]))
    paths = locate_pictures([name for _, name, _ in ordered], path, source.images)
    pictures = (Picture(file, size[0], size[1]) for file, (_, _, size) in zip(paths, ordered, strict=True))
    return tuple(item[0] for item in ordered), tuple(pictures)


def _read_labels(
    path: Path, entries: list[Entry], categories: list[Category], pictures: dict[str, int]
) -> tuple[Labels, list[str]]:
    def name(index: int) -> str:
        return f"{path}: annotations[{index}] (id {entries[index].get('id')})"

    def column(key: str, default: Any, form: Callable[[Any], Any] = lambda value: value) -> np.ndarray:
        values = [form(entry.get(key) or default) for entry in ours]
        shape, finite = np.shape(default), key != "keypoints"  # anything may stand under flag 0
        return number_table(values, shape, lambda row: f"{name(indices[row])}: '{key}'", finite)

    rows, strangers = _place(entries, by_text(tuple(category.id for category in categories)), pictures, name)
    if strangers and not len(rows):
        ids = first_few([category.id for category in categories])
        raise UserError(f"{path}: no annotation has the keypoint category's id, {ids}. Give them that id.")
    in_pictures, indices, in_categories = rows.T
    ours, joints = [entries[index] for index in indices], categories[0].joints
    triples = column("keypoints", [0] * 3 * len(joints), _flat).reshape(-1, len(joints), 3)

    areas, crowds = column("area", 0), column("iscrowd", 0) > 0
    labels, notes = make_labels(
        in_pictures,
        in_one_order(triples, in_categories, categories),
        column("bbox", [0] * 4),
        lambda row: name(indices[row]),
        areas=areas,
        crowds=crowds,
        categories=in_categories,
    )
    counts = (labels.flags > 0).sum(axis=1).tolist()
    return labels, notes + counted(
        {
            "have a missing or stale num_keypoints, so their joints were counted": sum(
                entry.get("num_keypoints", 0) != count for entry, count in zip(ours, counts, strict=True)
            ),
            "have no iscrowd, so each is taken as one subject": sum("iscrowd" not in entry for entry in ours),
            "of other categories have keypoints, and were left out": strangers,
        }
    )


def _place(
    entries: list[Entry], categories: dict[str, int], pictures: dict[str, int], name: Callable[[int], str]
) -> tuple[np.ndarray, int]:
    """A row of picture, entry and category for each annotation of ours, by picture; and how many others have joints."""
    rows, strangers = [], 0
    for index, entry in enumerate(entries):
        where = name(index)
        if (category := category_of(entry, categories, where)) is None:
            strangers += bool(entry.get("keypoints"))
        elif (picture := pictures.get(str(identifier(entry, "image_id", where)))) is None:
            raise UserError(f"{where} has the image_id {entry['image_id']!r}, which is not in 'images'. Add it there.")
        else:
            rows.append((picture, index, category))
    return np.array(sorted(rows), int).reshape(-1, 3), strangers


def _flat(keypoints: Any) -> Any:
    """Some files keep each joint's three numbers in a list of their own."""
    if isinstance(keypoints, list) and all(isinstance(joint, list) for joint in keypoints):
        return [number for joint in keypoints for number in joint]
    return keypoints
