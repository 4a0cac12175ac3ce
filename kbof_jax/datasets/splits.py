"""Opening the splits that a command needs."""

from dataclasses import replace

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.skeleton import DEFAULT_SIGMA
from kbof_jax.datasets.hold_out import hold_out
from kbof_jax.datasets.label_checks import check_labels
from kbof_jax.datasets.layout import find_splits
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.skeletons.tree import derive_limbs
from kbof_jax.datasets.source import STANDARD_SPLITS, TEST, TRAIN, VALIDATION, Source, Splits


def read_for_training(source: Source) -> list[Dataset]:
    """The training split, and the validation split if there is one, as their labels state them."""
    splits = find_splits(source)
    training = splits[_choose(splits, source, TRAIN)]().with_notes(*_unused(splits))
    validation = splits[VALIDATION]() if len(splits) > 1 and VALIDATION in splits else None
    return [training, validation] if validation and validation.pictures else [training]


def open_for_training(stated: list[Dataset], seed: int) -> tuple[Dataset, Dataset]:
    """Checked training and validation splits. The first has limbs, if it has two joints."""
    checked = [check_labels(check_subjects(split)) for split in stated]
    training, validation = checked if len(checked) > 1 else hold_out(checked[0], seed)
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
    splits = find_splits(source)
    if split and split not in splits:
        raise UserError(f"{source.data} has no {split} split. It has: {', '.join(splits)}.")
    return _with_sigma_note(splits[split or _choose(splits, source, VALIDATION)]())


def open_all(source: Source) -> dict[str, Dataset]:
    """The training, validation and test splits that there are."""
    splits = find_splits(source)
    if _unused(splits):
        _choose(splits, source, TRAIN)  # refuses to guess which of them trains
    first, *others = (split for split in STANDARD_SPLITS if split in splits)
    return {first: splits[first]().with_notes(*_unused(splits))} | {split: splits[split]() for split in others}


def _choose(splits: Splits, source: Source, wanted: str) -> str:
    if wanted in splits or len(splits) == 1:
        return wanted if wanted in splits else next(iter(splits))
    advice = f"Name one of them '{wanted}', or give one file"
    if wanted == VALIDATION and TRAIN in splits:
        advice = f"Pass {f'--split {TEST}, or ' * (TEST in splits)}--split {TRAIN} for the pictures that a run held out"
    raise UserError(f"{source.data} has no {wanted} split, only {first_few(list(splits))}. {advice}.")


def _unused(splits: Splits) -> list[str]:
    others = sorted(splits.keys() - STANDARD_SPLITS)
    return [f"These are named for no split, and are not used: {first_few(others)}."] if others else []


def _with_sigma_note(dataset: Dataset) -> Dataset:
    if dataset.skeleton.has_own_sigmas or dataset.has_head_sizes:
        return dataset
    return dataset.with_notes(f"These are not COCO's joints, so OKS uses a sigma of {DEFAULT_SIGMA} for each.")
