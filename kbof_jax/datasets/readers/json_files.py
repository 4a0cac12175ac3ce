"""Finding the JSON file of each split, and telling COCO's from MPII's."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import read_json
from kbof_jax.datasets.readers.coco import read_coco
from kbof_jax.datasets.readers.mpii import is_mpii, read_mpii
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import Source, Splits, root_of, split_named

_UNNAMED = "unnamed"


def find_json_splits(source: Source) -> Splits:
    data = source.data
    if data.is_file():
        return {split_named(data.stem) or _UNNAMED: partial(_read, [data], "", source)}
    # Roboflow keeps each split's file in a folder of that split's name.
    folders = [child for child in data.iterdir() if child.is_dir() and (root_of(child / "_") != child.absolute())]
    folders += [data, *(child for child in data.iterdir() if child.is_dir() and split_named(child.name))]
    files = defaultdict(list)
    for file in sorted(file for folder in folders for file in folder.glob("[!.]*.[jJ][sS][oO][nN]")):
        if not (source.skeleton and file.samefile(source.skeleton)):
            by_folder = split_named(file.parent.name) if file.parent != data else None
            files[by_folder or split_named(file.stem) or _UNNAMED].append(file)
    if len(files) > 1:  # beside named splits, such a file is something else
        files.pop(_UNNAMED, None)
    return {split: partial(_read, own, split, source) for split, own in files.items()}


def _read(files: list[Path], split: str, source: Source) -> Dataset:
    # COCO's own download also has captions and instances for each split.
    files = [file for file in files if "keypoints" in file.name] or files
    if len(files) > 1:
        names = first_few([file.relative_to(source.data) for file in files])
        raise UserError(f"{source.data} has several {split} label files ({names}). Keep one, or give one as the data.")
    (file,) = files
    document = read_json(file, _without_mask)
    if is_mpii(document):
        dataset = read_mpii(file, document, source)
    elif isinstance(document, dict) and "images" in document:
        dataset = read_coco(file, document, source)
    else:
        raise UserError(
            f"{file} is not a COCO annotation file, which has an 'images' list, nor one of MPII, whose records have a "
            "'center'. Export as COCO Keypoints."
        )
    in_own_folder = source.data.is_dir() and root_of(file) != source.data.absolute()
    return replace(dataset, name=source.name_of(f"{file.parent.name}/{file.name}" if in_own_folder else file.name))


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a COCO file. Dropped as they are parsed, they never fill the memory."""
    entry.pop("segmentation", None)
    return entry
