"""The index that `kbof prepare` writes beside its TFDS shards. With it, a split opens without reading any shard."""

import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import read_bytes, read_json, write_atomically, write_json
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.core.typed import from_plain
from kbof_jax.datasets.records import CategoryId, Dataset, Format, ImageId, Labels
from kbof_jax.datasets.source import Source, Splits
from kbof_jax.media.images import Picture
from kbof_jax.media.shards import Record

FORMAT_VERSION = 1
INDEX_FILE = "prepared.json"


@dataclass(frozen=True)
class Shard:
    name: str
    records: int
    size: int  # in bytes


@dataclass(frozen=True)
class _Split:
    format: Format
    skeleton: Skeleton
    category_ids: tuple[CategoryId, ...]
    notes: tuple[str, ...]
    shards: tuple[Shard, ...]
    image_ids: tuple[ImageId, ...]
    file_names: tuple[str, ...]


def write_index(folder: Path, splits: dict[str, Dataset], shards: dict[str, list[Shard]]) -> None:
    """Each split's pictures are its shards' records, in order."""
    index = {}
    for split, dataset in splits.items():
        facts = dataset.format, dataset.skeleton, dataset.category_ids, dataset.notes
        index[split] = asdict(_Split(*facts, tuple(shards[split]), dataset.image_ids, file_names(dataset)))
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(dataset.labels).items()} | {
            "picture_sizes": dataset.picture_sizes.astype(int),
            "picture_is_jpeg": np.array([picture.is_plain_jpeg for picture in dataset.pictures]),
            "picture_marks": np.array([list(picture.mark) for picture in dataset.pictures], np.uint8),
        }
        write_atomically(_arrays_file(folder, split), safetensors.numpy.save(arrays))
    write_json(folder / INDEX_FILE, {"format_version": FORMAT_VERSION, "splits": index}, indent=None)


def file_names(dataset: Dataset) -> tuple[str, ...]:
    """The pictures' paths below the folder that they share, which keeps the machine's own paths out of the files."""
    paths = [picture.path.absolute() for picture in dataset.pictures]
    shared = os.path.commonpath({path.parent for path in paths})
    return tuple(path.relative_to(shared).as_posix() for path in paths)


def find_prepared_splits(source: Source) -> Splits:
    """None at all where the data is no prepared folder."""
    path = source.data / INDEX_FILE
    if not path.is_file():
        return {}
    index = read_json(path)
    if not isinstance(index, dict) or not isinstance(index.get("splits"), dict):
        raise UserError(f"{path} is not the index that `kbof prepare` writes. Prepare the data again.")
    if index.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{source.data} has prepared format {index.get('format_version')}, but this version reads "
            f"{FORMAT_VERSION}. Upgrade kbof-jax."
        )
    if source.images or source.category:
        raise UserError(f"{source.data} has its pictures and categories built in. Leave out --images and --category.")
    return {split: partial(_read, source, split, facts) for split, facts in index["splits"].items()}


def _read(source: Source, name: str, facts: object) -> Dataset:
    folder, split = source.data, from_plain(_Split, facts, f"{source.data / INDEX_FILE}: {name}")
    records = []
    for shard in split.shards:
        file = folder / Path(shard.name).name
        if not file.is_file() or file.stat().st_size != shard.size:
            raise UserError(f"{file} is missing or cut short. Copy it again, or prepare the data again.")
        records += [Record(file, number) for number in range(min(shard.records, len(split.file_names)))]
    try:
        arrays = safetensors.numpy.load(read_bytes(_arrays_file(folder, name)))
        sizes, is_jpeg, marks = (arrays.pop(f"picture_{key}") for key in ("sizes", "is_jpeg", "marks"))
        rows = zip(split.file_names, sizes.tolist(), is_jpeg.tolist(), marks, records, strict=True)
        pictures = tuple(
            Picture(folder / file, width, height, False, jpeg, mark.tobytes(), record)
            for file, (width, height), jpeg, mark, record in rows
        )
        labels = Labels(**{key: arrays[key] for key in Labels.__annotations__})
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UserError(
            f"{_arrays_file(folder, name)} is damaged. Copy it again, or prepare the data again."
        ) from error
    described = split.skeleton, split.category_ids, split.image_ids
    return Dataset(source.name_of(name), *described, pictures, labels, split.notes, split.format)


def _arrays_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.safetensors"
