"""`kbof prepare`."""

import logging
import sys
from argparse import Namespace

import numpy as np

from kbof_jax.cli.loading import source_of
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder
from kbof_jax.datasets.label_checks import check_labels
from kbof_jax.datasets.layout import open_all
from kbof_jax.datasets.picture_checks import check_pictures, check_subjects
from kbof_jax.datasets.source import TEST
from kbof_jax.media.shards import check_shard_library

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    out = options.out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{options.out} is not an empty folder. Choose another --out, or remove it.")
    check_shard_library()
    splits = {}
    for split, dataset in open_all(source_of(options)).items():
        splits[split] = check_pictures(dataset, np.arange(len(dataset.pictures)))
        is_unlabelled_test = split == TEST and not dataset.labels.scored.any()
        for note in (splits[split] if is_unlabelled_test else check_labels(check_subjects(splits[split]))).notes:
            log.warning(f"{dataset.name}: {note}")

    from kbof_jax.pipeline.tfds_builder import prepare  # seconds, which a mistake need not wait for

    make_folder(out.parent)
    prepare(splits, out, show_progress=sys.stderr.isatty())
    for split, dataset in splits.items():
        print(f"{split}: {len(dataset.pictures)} pictures with {len(dataset.labels)} annotations")
    print(f"Wrote {options.out}. Give it as --data.")
