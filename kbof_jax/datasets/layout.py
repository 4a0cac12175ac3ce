"""Recognising how a data set is laid out, and opening the splits that a command needs."""

from dataclasses import replace
from functools import partial

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.skeleton import DEFAULT_SIGMA
from kbof_jax.datasets.hold_out import hold_out
from kbof_jax.datasets.readers.json_files import find_json_splits
from kbof_jax.datasets.readers.prepared import find_prepared_splits
from kbof_jax.datasets.readers.yolo_files import YAML_SUFFIXES, find_yolo_splits
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.skeletons.file import apply_skeleton_file
from kbof_jax.datasets.skeletons.stated import check_names
from kbof_jax.datasets.skeletons.tree import derive_limbs
from kbof_jax.datasets.source import TEST, TRAIN, VALIDATION, Source, Splits

_STANDARD = (TRAIN, VALIDATION, TEST)


def open_for_training(source: Source, seed: int) -> tuple[Dataset, Dataset]:
    """The training and validation splits. The first has limbs, if it has two joints."""
    splits = _find_splits(source)
    training = splits[_choose(splits, source, TRAIN)]().with_notes(*_unused(splits))
    if not training.labels.scored.any():
        raise UserError(
            f"{training.name} has no annotation with labelled keypoints, among {len(training.labels)} in "
            f"{len(training.pictures)} pictures. Label some, and export the labels with the pictures."
        )
    validation = splits[VALIDATION]() if len(splits) > 1 and VALIDATION in splits else None
    if validation is None or not validation.pictures:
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
    """The training, validation and test splits that there are."""
    splits = _find_splits(source)
    if _unused(splits):
        _choose(splits, source, TRAIN)  # refuses to guess which of them trains
    first, *others = (split for split in _STANDARD if split in splits)
    return {first: splits[first]().with_notes(*_unused(splits))} | {split: splits[split]() for split in others}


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
        inside = list(data.glob("[!._]*")) if data.is_dir() else []
        if len(inside) == 1 and inside[0].is_dir() and inside[0].name != "images":  # as unpacking an archive leaves
            return _find_splits(replace(source, data=inside[0]))
        raise _no_labels(source)
    if TRAIN not in splits and len(others := splits.keys() - _STANDARD) == 1:  # such as CVAT's "default"
        splits[TRAIN] = splits.pop(*others)
    first_read: list[tuple[str, tuple[str, ...]]] = []

    def read(split: str) -> Dataset:
        dataset, file = splits[split](), source.skeleton_file()
        first_read.append((dataset.name, dataset.skeleton.joints))
        if dataset.skeleton.joints != first_read[0][1]:
            raise UserError(
                f"{first_read[0][0]} and {dataset.name} differ in their joints, or in the order of them. "
                "Export both from one project."
            )
        skeleton = apply_skeleton_file(dataset.skeleton, file) if file else dataset.skeleton
        check_names(skeleton.joints, dataset.name)
        return replace(dataset, skeleton=skeleton)

    return {split: partial(read, split) for split in splits}


def _choose(splits: Splits, source: Source, wanted: str) -> str:
    if wanted in splits or len(splits) == 1:
        return wanted if wanted in splits else next(iter(splits))
    advice = f"Name one of them '{wanted}', or give one file"
    if wanted == VALIDATION and TRAIN in splits:
        advice = f"Pass {f'--split {TEST}, or ' * (TEST in splits)}--split {TRAIN} for the pictures that a run held out"
    raise UserError(f"{source.data} has no {wanted} split, only {first_few(list(splits))}. {advice}.")


def _unused(splits: Splits) -> list[str]:
    others = sorted(splits.keys() - _STANDARD)
    return [f"These are named for no split, and are not used: {first_few(others)}."] if others else []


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
