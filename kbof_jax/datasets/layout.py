"""Recognising how a data set is laid out, and opening the splits that a command needs."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.skeleton import DEFAULT_SIGMA
from kbof_jax.datasets.hold_out import hold_out
from kbof_jax.datasets.readers.json_files import find_json_splits
from kbof_jax.datasets.readers.prepared import find_prepared_splits
from kbof_jax.datasets.readers.yolo_files import YAML_SUFFIXES, find_yolo_splits
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.skeletons.file import apply_skeleton_file
from kbof_jax.datasets.skeletons.tree import derive_limbs
from kbof_jax.datasets.source import TEST, TRAIN, VALIDATION, Source, Splits


def _find_splits(source: Source) -> Splits:
    """Each split, still unread, with the skeleton that the user's file gives it."""
    data, suffix = source.data, source.data.suffix.lower()
    if data.is_file() and suffix in (".zip", ".xml", ".txt", ".csv", ".mat"):
        advice = "Unpack it, and give its folder." if suffix == ".zip" else "Give the data set's folder."
        raise UserError(f"{data} is neither COCO's or MPII's JSON nor YOLO's YAML. {advice}")
    splits = find_prepared_splits(source) or find_yolo_splits(source)
    if not splits and not (data.is_file() and suffix in YAML_SUFFIXES):
        splits = find_json_splits(source)
    if not splits:
        raise _no_labels(source)
    file = source.skeleton_file()

    def read(split: str) -> Dataset:
        dataset = splits[split]()
        return replace(dataset, skeleton=apply_skeleton_file(dataset.skeleton, file)) if file else dataset

    return {split: partial(read, split) for split in splits}


def open_for_training(source: Source, seed: int) -> tuple[Dataset, Dataset]:
    """The training and validation splits. The first has limbs, if it has two joints."""
    splits = _find_splits(source)
    training = splits[_choose(splits, source, TRAIN)]()
    if not training.labels.scored.any():
        raise UserError(
            f"{training.name} has no annotation with labelled keypoints, among {len(training.labels)} in "
            f"{len(training.pictures)} pictures. Label some, and export the labels with the pictures."
        )
    if len(splits) > 1 and VALIDATION in splits:
        validation = splits[VALIDATION]()
        _check_same_joints(training, validation)
    else:
        training, validation = hold_out(training, seed)
    skeleton = training.skeleton
    if not skeleton.limbs and len(skeleton.joints) > 1:
        skeleton = replace(skeleton, limbs=derive_limbs(training.labels, skeleton.mirror_joints))
        limbs = first_few(["-".join(limb) for limb in skeleton.named(skeleton.limbs)], 40)
        training = replace(training, skeleton=skeleton).with_notes(f"Limbs were derived from the poses: {limbs}.")
    if skeleton.mirror_joints is None:
        training = training.with_notes(
            "The joints have no sure left and right pairs, so nothing is flipped. A skeleton file can give flip_pairs."
        )
    return training, _with_sigma_note(validation)


def open_for_evaluation(source: Source, split: str | None = None) -> Dataset:
    """That split; or else the validation split, or the only one, as all of a single file is."""
    splits = _find_splits(source)
    if split and split not in splits:
        raise UserError(f"{source.data} has no {split} split. It has: {', '.join(splits)}.")
    return _with_sigma_note(splits[split or _choose(splits, source, VALIDATION)]())


def open_all(source: Source) -> dict[str, Dataset]:
    """The training, validation and test splits that there are. One split with another name counts as training."""
    splits = _find_splits(source)
    names = {split: split for split in (TRAIN, VALIDATION, TEST) if split in splits}
    datasets = {split: splits[name]() for split, name in (names or {TRAIN: _choose(splits, source, TRAIN)}).items()}
    for first, second in pairwise(datasets.values()):
        _check_same_joints(first, second)
    return datasets


def _check_same_joints(first: Dataset, second: Dataset) -> None:
    if first.skeleton.joints != second.skeleton.joints:
        raise UserError(f"{first.name} and {second.name} name different joints. Export both from one project.")


def _choose(splits: Splits, source: Source, wanted: str) -> str:
    if wanted in splits or len(splits) == 1:
        return wanted if wanted in splits else next(iter(splits))
    advice = f"Pass --split {TEST}" if wanted == VALIDATION and TEST in splits else f"Name one of them '{wanted}'"
    raise UserError(f"{source.data} has no {wanted} split, only {first_few(list(splits))}. {advice}.")


def _with_sigma_note(dataset: Dataset) -> Dataset:
    if dataset.skeleton.has_own_sigmas or dataset.has_head_sizes:
        return dataset
    return dataset.with_notes(f"These are not COCO's joints, so OKS uses a sigma of {DEFAULT_SIGMA} for each.")


def _no_labels(source: Source) -> UserError:
    data = source.data
    if data.is_file() or any(data.glob("labels")) or any(data.glob("*/labels")):
        return UserError(
            f"{data} looks like YOLO data, but has no YAML file with a kpt_shape. Export it as YOLO pose, or write a "
            "data.yaml with lines such as 'kpt_shape: [17, 3]' and 'train: images'."
        )
    found = first_few(sorted(child.name for child in data.iterdir()), 6) or "nothing"
    return UserError(
        f"{data} holds no labels that can be read (found: {found}). Give a folder or file of COCO keypoints, YOLO pose "
        "or MPII labels, or a folder from `kbof prepare`."
    )
