"""`kbof prepare`."""

import logging
from argparse import Namespace

import numpy as np

from kbof_jax.cli.loading import source_of
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder
from kbof_jax.datasets.label_checks import check_labels, check_overlap
from kbof_jax.datasets.picture_checks import check_pictures, check_subjects
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import TEST, TRAIN, VALIDATION
from kbof_jax.datasets.splits import open_all
from kbof_jax.media.shards import check_shard_library

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    out = options.out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{options.out} is not an empty folder. Choose another --out, or remove it.")
    check_shard_library()
    splits = {split: _checked(dataset, split) for split, dataset in open_all(source_of(options)).items()}
    for note in (f"{dataset.name}: {note}" for dataset in splits.values() for note in dataset.notes):
        log.warning(note)
    splits = {split: dataset for split, dataset in splits.items() if dataset.pictures}
    if TRAIN in splits and VALIDATION in splits:
        check_overlap(splits[TRAIN], splits[VALIDATION])
    if not splits:
        raise UserError(f"{options.data} has no pictures to prepare. Give their folder as --images.")

    from kbof_jax.pipeline.tfds_builder import prepare  # seconds, which a mistake need not wait for

    make_folder(out.parent)
    prepare(splits, out)
    for split, dataset in splits.items():
        print(f"{split}: {len(dataset.pictures)} pictures with {len(dataset.labels)} annotations")
    print(f"Wrote {options.out}. Give it as --data.")


def _checked(dataset: Dataset, split: str) -> Dataset:
    """With every picture opened. Training needs none without a subject, so of those only the missing are left out."""
    kept = np.array([bool(picture.stored) or picture.path.is_file() for picture in dataset.pictures], bool)
    kept[dataset.labelled_pictures] = True
    if not kept.all():
        dataset = dataset.select_pictures(kept).with_notes(
            f"{(~kept).sum()} missing pictures hold no subject, and were left out."
        )
    dataset = check_pictures(dataset, np.arange(len(dataset.pictures)))
    if dataset.pictures and (split != TEST or len(dataset.labelled_pictures)):
        check_labels(check_subjects(dataset))  # for its refusals; `train` gives its notes
    return dataset
