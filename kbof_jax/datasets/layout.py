"""Finding a data set's label files, splits and images."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.datasets.coco import read_coco
from kbof_jax.datasets.records import Dataset

_SPLIT_WORDS = {"training": "train(ing)?", "validation": "val(id(ation)?)?"}
_HELD_OUT = 0.1


def open_for_training(data: Path, images: Path | None, seed: int) -> tuple[Dataset, Dataset]:
    """The training and validation splits. Without a validation file, a seeded tenth of the pictures is held out."""
    training_file, validation_file = (_label_file(data, split) for split in _SPLIT_WORDS)
    if training_file is None:
        raise _no_split(data, "training")
    training = _read(training_file, data, images)
    if data.is_file() or validation_file is None:
        return _hold_out(training, seed)
    validation = _read(validation_file, data, images)
    if validation.skeleton.joints != training.skeleton.joints:
        raise UserError(f"{training_file} and {validation_file} name different joints. Export both from one project.")
    return training, validation


def open_for_evaluation(data: Path, images: Path | None) -> Dataset:
    """A folder's validation split, or all of a single file."""
    file = _label_file(data, "validation")
    if file is None:
        raise _no_split(data, "validation")
    return _read(file, data, images)


def _label_file(data: Path, split: str) -> Path | None:
    if data.is_file():
        return data
    if not data.is_dir():
        raise UserError(f"{data} does not exist. Give --data a data set's folder or a COCO annotation file.")
    word = re.compile(rf"(?<![a-z]){_SPLIT_WORDS[split]}(?![a-z])")
    files = [file for file in _json_files(data) if word.search(file.stem.lower())]
    # COCO's own download also has captions and instances for each split.
    files = [file for file in files if "keypoints" in file.name] or files
    if len(files) > 1:
        names = first_few([file.name for file in files])
        raise UserError(f"{data} has several {split} files ({names}). Keep one, or give one as --data.")
    return files[0] if files else None


def _json_files(data: Path) -> list[Path]:
    files = [*data.glob("annotations/*"), *data.glob("*.*")]
    return sorted(file for file in files if file.suffix.lower() == ".json" and not file.name.startswith("."))


def _no_split(data: Path, split: str) -> UserError:
    found = first_few([file.relative_to(data) for file in _json_files(data)]) or "no JSON files"
    example = "train" if split == "training" else "val"
    return UserError(
        f"{data} has no {split} labels, such as annotations/person_keypoints_{example}2017.json (found: {found}). "
        "Give a COCO annotation file as --data, and its pictures' folder as --images."
    )


def _read(file: Path, data: Path, images: Path | None) -> Dataset:
    """Read a label file, with its pictures in the first of the usual folders that holds one of them."""
    dataset = read_coco(file, images=Path())
    beside = file.absolute().parent
    root = images or (beside.parent if beside.name == "annotations" else beside)
    split = file.stem.split("_")[-1]
    folders = [root / split, root / "images" / split, root / "images", root]
    sample = dataset.pictures[:20]
    folder = next((folder for folder in folders if any((folder / item.path).is_file() for item in sample)), root)
    pictures = tuple(replace(picture, path=folder / picture.path) for picture in dataset.pictures)
    name = file.name if data.is_file() else f"{data.resolve().name}/{file.name}"
    return replace(dataset, name=name, pictures=pictures)


def _hold_out(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    labelled = np.unique(dataset.labels.pictures[dataset.labels.scored])
    if len(labelled) < 2:
        raise UserError(
            f"{dataset.name} has keypoints in {len(labelled)} pictures. Label at least 2, so that one can validate."
        )
    chosen = np.random.default_rng(seed).permutation(labelled)[: max(1, round(_HELD_OUT * len(labelled)))]
    held = np.isin(np.arange(len(dataset.pictures)), chosen)
    note = f"There is no validation split, so {len(chosen)} of {len(labelled)} labelled pictures are held out."
    return dataset.select_pictures(~held), replace(dataset.select_pictures(held), notes=(note,))
