"""YOLO pose labels: for each picture a text file, with a line for each subject in shares of the upright picture."""

from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import read_text
from kbof_jax.core.joint_names import numbered_names
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.json_records import number_table, numbers, texts
from kbof_jax.datasets.picture_checks import open_pictures
from kbof_jax.datasets.readers.categories import Category, choose_categories, in_one_order
from kbof_jax.datasets.readers.labels import check_size, counted, make_labels
from kbof_jax.datasets.readers.paths import image_ids_of
from kbof_jax.datasets.records import VISIBLE, Dataset
from kbof_jax.datasets.skeletons.stated import stated_skeleton
from kbof_jax.media.images import Picture

_BOX_COLUMNS = 5  # the class, then the box's centre and sides
_FIRST_CATEGORY = 1  # class 0 gets this id in COCO results, as it does from Ultralytics and CVAT
_LARGEST_SHARE = 2.0  # a centre beyond this is in pixels


def read_yolo(
    path: Path, description: dict[str, Any], files: dict[Path, Path | None], name: str, category: str | None
) -> Dataset:
    """`files` gives each picture's label file. The pictures are opened, as their sizes are the labels' unit."""
    joints, depth = (int(side) for side in numbers(_flat(description, "kpt_shape", path), (2,), f"{path}: 'kpt_shape'"))
    if depth not in (2, 3):
        raise UserError(f"{path}: 'kpt_shape' must be the number of joints, then 2 or 3. It has {depth}.")
    check_size(path, 0, joints)
    by_id = dict(sorted(zip(image_ids_of(list(files)), files, strict=True)))
    pictures, notes = open_pictures(name, [Picture(file, 0, 0, apply_exif=True) for file in by_id.values()])
    table, in_pictures, places = _read_lines([files[picture.path] for picture in pictures], joints, depth, path)

    ids = table[:, 0].astype(int) + _FIRST_CATEGORY
    found, assumed = _categories(path, description, joints, ids, places)
    categories = choose_categories(path, found, set(map(str, ids[table[:, _BOX_COLUMNS:].any(axis=1)])), category)
    skeleton, stated = stated_skeleton(categories[0].joints, description, path)
    category_ids = tuple(int(own.id) for own in categories)
    rows = np.flatnonzero(np.isin(ids, category_ids))
    in_categories = np.searchsorted(category_ids, ids[rows])

    sizes = np.array([(picture.width, picture.height) for picture in pictures]).reshape(-1, 2)[in_pictures[rows]]
    centres, sides = table[rows, 1:3] * sizes, table[rows, 3:5] * sizes
    points = table[rows, _BOX_COLUMNS:].reshape(-1, joints, depth)
    # Without flags, an unlabelled joint is written as negative or as 0 0.
    flags = points[..., 2] if depth == 3 else VISIBLE * ((points.min(axis=2) >= 0) & (points.max(axis=2) > 0))
    labels, derived = make_labels(
        in_pictures[rows],
        in_one_order(np.dstack([points[..., :2] * sizes[:, None], flags]), in_categories, categories),
        np.concatenate([centres - sides / 2, sides], axis=1),
        lambda row: places[rows[row]],
        categories=in_categories,
    )
    derived += counted({"of other classes were left out": len(table) - len(rows)})
    if bare := sum(file is None for file in files.values()):
        notes.append(f"{bare} of {len(files)} pictures have no label file, and are taken to hold no subject.")
    all_notes = (*assumed, *stated, *derived, *notes)
    return Dataset(name, skeleton, category_ids, tuple(by_id), tuple(pictures), labels, all_notes, "YOLO")


def _read_lines(
    files: list[Path | None], joints: int, depth: int, path: Path
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The numbers of every line, the picture that it is for, and its place for messages."""
    width, tables, in_pictures = _BOX_COLUMNS + joints * depth, [], []
    places: list[str] = []
    for picture, file in enumerate(files):
        lines = enumerate(read_text(file).splitlines() if file else [], start=1)
        rows = {f"{file}, line {number}": line.split() for number, line in lines if line.strip()}
        check_size(path, len(places) + len(rows), joints)
        for place, words in rows.items():
            if len(words) == _BOX_COLUMNS:  # a box whose joints were not labelled
                words += ["0"] * (joints * depth)
            elif len(words) == width + 1 and depth == 3 and words[-1].isdecimal():  # CVAT's track id
                words.pop()
            elif len(words) != width:
                raise UserError(
                    f"{place} has {len(words)} values, but the kpt_shape of {path} needs {width} with spaces between: "
                    f"a class, a box and {joints} joints of {depth}. Correct the one or the other."
                )
        tables.append(number_table(list(rows.values()), (width,), list(rows).__getitem__, finite=False))
        in_pictures += [picture] * len(rows)
        places += rows
    table = np.concatenate([np.zeros((0, width)), *tables])
    for row in np.flatnonzero(~((table[:, 0] >= 0) & (table[:, 0] < 2**31) & (table[:, 0].round() == table[:, 0]))):
        raise UserError(f"{places[row]} must start with its class, a whole number from 0.")
    for row in np.flatnonzero(table[:, 1:3].max(axis=1, initial=0) > _LARGEST_SHARE):
        raise UserError(f"{places[row]} seems to be in pixels. Divide x by the picture's width and y by its height.")
    return table, np.array(in_pictures, int), places


def _categories(
    path: Path, description: dict[str, Any], joints: int, ids: np.ndarray, places: list[str]
) -> tuple[list[Category], list[str]]:
    names = description.get("names") or {}
    names = {str(index): name for index, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(key.isdecimal() and isinstance(name, str) for key, name in names.items()):
        raise UserError(f"{path}: 'names' must give each class's number a name, as in '0: fish'.")
    classes = sorted(set(map(int, names)) or set((ids - _FIRST_CATEGORY).tolist()) or {0})
    for row in np.flatnonzero(~np.isin(ids - _FIRST_CATEGORY, classes)):
        raise UserError(
            f"{places[row]} has a class that 'names' of {path} does not list. Correct the one or the other."
        )
    # Older files of Ultralytics' own COCO-pose name no joints.
    flips = tuple(map(str, COCO.mirror_joints or ()))
    is_coco = (
        list(names.values()) == ["person"] and joints == len(flips) and _flat(description, "flip_idx", path) == flips
    )
    stated, found = description.get("kpt_names") or [], []
    for index in classes:
        name = names.get(str(index), str(index))
        own = stated.get(str(index), stated.get(name, [])) if isinstance(stated, dict) else stated
        own = texts(own, f"{path}: 'kpt_names'") or (COCO.joints if is_coco else numbered_names(joints))
        if len(own) != joints:
            raise UserError(
                f"{path}: 'kpt_names' has {len(own)} names for {name}, but 'kpt_shape' has {joints} joints."
            )
        found.append(Category(index + _FIRST_CATEGORY, name, own))
    note = "The joints have no names, but the class is person and flip_idx is COCO's, so they are taken as COCO's."
    return found, [note] if is_coco and not stated else []


def _flat(description: dict[str, Any], key: str, path: Path) -> tuple[str, ...]:
    return texts(description.get(key) or [], f"{path}: '{key}'")
