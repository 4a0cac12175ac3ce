"""Whether a command continues the run that its folder holds."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.marks import are_unchanged, split_marks
from kbof_jax.training.data import Pair
from kbof_jax.training.settings import PLACES, Settings

log = logging.getLogger(__name__)

# A resumed run may change these. All but `accumulation` leave its course as it is. Data is compared by fingerprint.
_FREE_TO_CHANGE = {
    *PLACES,
    "category",
    "eval_every",
    "log_every",
    "checkpoint_seconds",
    "input.engine",
    "accumulation",
    "remat",
    "optimizer.average_decay",
}


def with_stored_discriminator(stored: dict[str, Any], settings: Settings) -> Settings:
    """`finetune` has no discriminator, but a run of it that began with one must still resume by its own command."""
    weight = stored["loss"]["adversarial_weight"]
    if not (settings.model.follow_init and weight and not settings.loss.adversarial_weight):
        return settings
    log.warning(f"This run began with config.loss.adversarial_weight={weight}, and keeps it.")
    return replace(settings, loss=replace(settings.loss, adversarial_weight=weight))


def check_same_settings(stored: dict[str, Any], workdir: Path, settings: Settings) -> None:
    old, new = Settings().flat() | flatten_dict(stored, sep="."), settings.flat()  # later settings default to off
    resolved = {key for key in ("steps", "batch_size") if new[key] is None}  # the first start chose these
    resolved |= {"steps"} if settings.minutes else set()
    differences = [
        f"{key} was {old.get(key)} and is now {value}"
        for key, value in new.items()
        if key not in _FREE_TO_CHANGE | resolved and old.get(key) != value
    ]
    if differences:
        raise UserError(
            f"{workdir} holds a run with other settings: {first_few(differences, 5)}. "
            "Repeat its settings to resume it, or choose another --workdir."
        )


def check_same_pictures(dataset: Dataset, known: str, workdir: Path) -> None:
    same = are_unchanged((picture.mark for picture in dataset.subject_pictures), split_marks(known))
    if changed := [
        picture.path for picture, is_same in zip(dataset.subject_pictures, same, strict=True) if not is_same
    ]:
        raise UserError(
            f"{workdir} holds a run on other pictures: {first_few(changed)} changed since it began. Restore them, or "
            "choose another --workdir, with this one as --init."
        )


def check_same_data(stored: dict[str, Any], workdir: Path, splits: Pair | None) -> None:
    fingerprints = [split.fingerprint() for split in splits or ()]
    if (splits or stored["data"]) and stored["data_fingerprints"] != fingerprints:  # figures follow from the seed
        raise UserError(
            f"{workdir} holds a run on other data: it began with {stored['data'] or 'generated figures'}, and the "
            "labels now differ. Use the same labels, or choose another --workdir."
        )
