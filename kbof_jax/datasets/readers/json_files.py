"""Finding the JSON file of each split, and telling COCO's from MPII's."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import read_json
from kbof_jax.datasets.readers.coco import is_coco, read_coco
from kbof_jax.datasets.readers.mpii import is_mpii, read_mpii
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import LABEL_FOLDERS, Source, Splits, root_of, split_named

_SURELY_LABELS = 20 * 10**6  # bytes; a smaller file is parsed to see


def find_json_splits(source: Source) -> Splits:
    data = source.data
    if data.is_file():
        return {split_named(data.stem) or data.name: partial(_read, [data], source, {})}
    # Roboflow keeps each split in a folder of its name.
    roots = [data, *(child for child in data.iterdir() if child.is_dir() and split_named(child.name))]
    folders = roots + [child for root in roots for child in root.iterdir() if child.name.lower() in LABEL_FOLDERS]
    files = defaultdict(list)
    parsed: dict[Path, Any] = {}
    for file in sorted(file for folder in folders for file in folder.glob("[!.]*.[jJ][sS][oO][nN]")):
        if _may_hold_labels(file, parsed):
            by_folder = split_named(root_of(file).name) if _is_in_own_folder(file, data) else None
            # COCO's own download, and CVAT's, also have captions or instances for each split.
            subset = file.name.removeprefix("person_keypoints_").removeprefix("instances_")
            files[by_folder or split_named(file.stem) or subset].append(file)
    return {split: partial(_read, own, source, parsed) for split, own in files.items()}


def _may_hold_labels(file: Path, parsed: dict[Path, Any]) -> bool:
    if file.stat().st_size > _SURELY_LABELS:
        return True
    try:
        document = read_json(file, _without_mask)
    except UserError:  # said when it is read
        return True
    if is_coco(document) or is_mpii(document):
        parsed[file] = document
    return file in parsed


def _is_in_own_folder(file: Path, data: Path) -> bool:
    return data.absolute() in root_of(file).parents


def _read(files: list[Path], source: Source, parsed: dict[Path, Any]) -> Dataset:
    files = [file for file in files if "keypoints" in file.name] or files
    if len(files) > 1:
        names = first_few([file.relative_to(source.data) for file in files])
        raise UserError(f"{source.data} has several label files for one split ({names}). Keep one, or give it alone.")
    (file,) = files
    document = parsed.pop(file, None) or read_json(file, _without_mask)
    if not (is_coco(document) or is_mpii(document)):
        raise UserError(
            f"{file} is not a COCO annotation file, which has an 'images' list, nor one of MPII, whose records have an "
            "'image' and a 'center'. Export as COCO Keypoints."
        )
    dataset = (read_coco if is_coco(document) else read_mpii)(file, document, source)
    name = f"{root_of(file).name}/{file.name}" if _is_in_own_folder(file, source.data) else file.name
    return replace(dataset, name=source.name_of(name))


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a COCO file. Dropped as they are parsed, they never fill the memory."""
    entry.pop("segmentation", None)
    return entry
