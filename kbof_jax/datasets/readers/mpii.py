"""MPII Human Pose in the layout of HRNet and MMPose. Its files count pixels from 1."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import read_bytes
from kbof_jax.core.skeleton import MPII
from kbof_jax.datasets.json_records import number_table, numbers, records
from kbof_jax.datasets.readers.labels import check_size, counted, make_labels
from kbof_jax.datasets.readers.paths import image_ids_of, locate_pictures
from kbof_jax.datasets.records import HIDDEN, UNLABELLED, VISIBLE, Dataset, Labels
from kbof_jax.datasets.source import TEST, TRAIN, VALIDATION, Source, split_named
from kbof_jax.media.images import Picture

FIRST_PIXEL = 1

_JOINTS = len(MPII.joints)
_SIDE_PER_SCALE, _DROP_PER_SCALE = 200, 15  # pixels; the drop keeps the feet in the crop
_HEAD_SIZE = 0.6  # of the head box's diagonal
_TRUTH_FILES = ("gt_valid.mat", "mpii_gt_val.mat")


def is_mpii(document: object) -> bool:
    return isinstance(document, list) and any(
        isinstance(entry, dict) and entry.keys() >= {"image", "center"} for entry in document[:9]
    )


def read_mpii(path: Path, document: object, source: Source) -> Dataset:
    """One split. The people keep the file's order, which is that of `gt_valid.mat` and `predictions.mat`."""
    entries = records(document, str(path))
    check_size(path, len(entries), _JOINTS)

    def column(key: str, shape: tuple[int, ...], default: object = None) -> np.ndarray:
        values = [entry.get(key, default) for entry in entries]
        return number_table(values, shape, lambda row: f"{path}: entry {row}: '{key}'", finite=key != "joints")

    names = [entry.get("image") for entry in entries]
    for row, name in enumerate(names):
        if not isinstance(name, str) or not name:
            raise UserError(f"{path}: entry {row} needs an 'image' with its file's name.")
    files, in_pictures = np.unique(np.array(names, object), return_inverse=True)
    paths = locate_pictures(list(files), path, source.images)

    centres, scales = column("center", (2,)), column("scale", ())
    centres[:, 1] += _DROP_PER_SCALE * scales * (centres[:, 0] != -1)
    sides = np.repeat(_SIDE_PER_SCALE * scales[:, None], 2, axis=1)
    boxes = np.concatenate([centres - FIRST_PIXEL - sides / 2, sides], axis=1)
    joints = column("joints", (_JOINTS, 2), [[0, 0]] * _JOINTS) - FIRST_PIXEL  # the test split has none
    flags = VISIBLE * (column("joints_vis", (_JOINTS,), [0] * _JOINTS) > 0)  # says labelled, not visible
    labels, _ = make_labels(in_pictures, np.dstack([joints, flags]), boxes, lambda row: f"{path}: entry {row}")

    pictures = tuple(Picture(file, 0, 0) for file in paths)
    unscaled = int((flags.any(axis=1) & (scales <= 0)).sum())
    notes = tuple(counted({"have no usable scale, so their box was taken from their joints": unscaled}))
    dataset = Dataset(path.name, MPII, (1,), tuple(image_ids_of(paths)), pictures, labels, notes, "MPII")
    split = split_named(path.stem)
    truth = next((file for name in _TRUTH_FILES if (file := path.with_name(name)).is_file()), None)
    if truth and split in (VALIDATION, None):
        try:
            return replace(dataset, labels=_with_truth(labels, truth, path))
        except UserError:
            if split:  # a file of another name, such as trainval.json, need not be the validation split
                raise
    note = f"PCKh needs the head sizes of a {_TRUTH_FILES[0]} for these people, so PCK stands in."
    return dataset if split in (TRAIN, TEST) else dataset.with_notes(note)


def read_mat(path: Path, shapes: dict[str, tuple[int, ...]], remedy: str) -> list[np.ndarray]:
    """These arrays of a MATLAB file."""
    from scipy.io import loadmat  # a fifth of a second, which other data need not wait for

    content = io.BytesIO(read_bytes(path))
    try:
        arrays: dict[str, Any] = loadmat(content, variable_names=list(shapes))
    except Exception as error:  # SciPy raises half a dozen kinds
        raise UserError(f"{path} cannot be read as a MATLAB file ({error}). Save it with -v7.") from error
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            found = f"has the shape {arrays[name].shape}" if name in arrays else "is missing"
            raise UserError(f"{path}: '{name}' must have the shape {shape}, but {found}. {remedy}")
    return [numbers(arrays[name], shape, f"{path}: '{name}'", finite=False) for name, shape in shapes.items()]


def _with_truth(labels: Labels, path: Path, beside: Path) -> Labels:
    """PCKh is defined on the MATLAB file, which also has head boxes and says which joints are hidden."""
    count, remedy = len(labels), f"Use the file that was made with {beside.name}."
    shapes = {"pos_gt_src": (_JOINTS, 2), "jnt_missing": (_JOINTS,), "jnt_visible": (_JOINTS,), "headboxes_src": (2, 2)}
    arrays = read_mat(path, {name: (*shape, count) for name, shape in shapes.items()}, remedy)
    joints, missing, visible, heads = (np.moveaxis(array, -1, 0) for array in arrays)
    flags = np.where(missing > 0, UNLABELLED, np.where(visible > 0, VISIBLE, HIDDEN))
    triples = np.dstack([joints - FIRST_PIXEL, flags])
    truth, _ = make_labels(labels.pictures, triples, labels.boxes, lambda row: f"{path}: person {row}")
    both = (labels.flags > UNLABELLED) & (flags > UNLABELLED)
    if (np.abs(truth.keypoints - labels.keypoints)[both] > 1).sum() > 0.01 * 2 * both.sum():
        raise UserError(f"{path} and {beside} disagree on where the joints lie. {remedy}")
    head_sizes = _HEAD_SIZE * np.linalg.norm(heads[:, 1] - heads[:, 0], axis=1)
    if not (head_sizes > 0).all():
        raise UserError(f"{path}: person {np.argmin(head_sizes > 0)} has no head box. {remedy}")
    return replace(truth, head_sizes=head_sizes)
