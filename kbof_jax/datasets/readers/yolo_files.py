"""Finding a YOLO data set's description, and the pictures and label files of each split."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import read_text, read_yaml
from kbof_jax.datasets.json_records import texts
from kbof_jax.datasets.readers.paths import Finder, as_path, locate
from kbof_jax.datasets.readers.yolo import read_yolo
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import Source, Splits, split_named
from kbof_jax.media.photos import is_photo

YAML_SUFFIXES = (".yaml", ".yml")

_NOTHING: tuple[object, ...] = ("", "null", "~", [])
_ALWAYS_NAMED_BY_ROBOFLOW = ("../valid/images", "../test/images")


def find_yolo_splits(source: Source) -> Splits:
    """None at all where the data has no YAML file that describes poses."""
    files = [source.data] if source.data.is_file() else sorted(source.data.glob("[!.]*.*"))
    found = [file for file in files if file.suffix.lower() in YAML_SUFFIXES and "kpt_shape" in read_text(file)]
    if len(found) > 1:
        raise UserError(f"{source.data} has several YOLO files ({first_few(found)}). Give one as the data.")
    if not found or not isinstance(description := read_yaml(found[0]), dict) or "kpt_shape" not in description:
        return {}
    files_of = _Files(found[0], description, source)
    keys = [key for key, value in description.items() if files_of.is_split(key, value)]
    splits: Splits = {split_named(key) or key: partial(files_of.read, key) for key in keys}
    if not keys or len(splits) < len(keys):
        named = first_few(keys, 9) or "none"
        raise UserError(f"{found[0]} must name each split once, as in 'train: images/train'. It names: {named}.")
    return splits


class _Files:
    """The files that one description names."""

    def __init__(self, path: Path, description: dict[str, Any], source: Source) -> None:
        self._path, self._description, self._source, self._finder = path, description, source, Finder()
        stated = as_path(texts([description.get("path", "")], f"{path}: 'path'")[0])
        # A copy of the data set still has the original's absolute path.
        self._roots = [path.parent, path.parent / stated][:: 1 if stated.is_absolute() else -1]

    def is_split(self, key: str, value: object) -> bool:
        if isinstance(value, str) and _is_list(value):  # CVAT names each key after its subset
            return True
        if value in _NOTHING or not (key.isalpha() and split_named(key)):
            return False
        return value not in _ALWAYS_NAMED_BY_ROBOFLOW or self._place(str(value)).exists()

    def read(self, key: str) -> Dataset:
        value, pictures, folders = self._description[key], [], []
        for name in texts(value if isinstance(value, list) else [value], f"{self._path}: '{key}'"):
            if (place := self._place(name)).is_dir():
                pictures += sorted(file for file in place.rglob("[!.]*") if is_photo(file))
                folders.append(place)
            elif place.is_file() and _is_list(name):
                lines = [as_path(line.strip()) for line in read_text(place).splitlines() if line.strip()]
                pictures += locate(lines, [images] if (images := self._source.images) else [place.parent, *self._roots])
            else:
                raise UserError(f"{self._path}: '{key}' names {name}, which is no folder or list there. Correct it.")

        labels = self._label_files(pictures)
        dataset = read_yolo(self._path, self._description, labels, self._source.name_of(key), self._source.category)
        label_folders = filter(None, (self._finder.find(_as_labels(folder)) for folder in folders))
        written = {file for folder in label_folders for file in folder.rglob("[!.]*.txt") if file.name != "classes.txt"}
        lost = sorted(file.name for file in written - set(labels.values()))
        note = f"{len(lost)} label files have no picture, and were left out: {first_few(lost)}."
        return dataset.with_notes(note) if lost else dataset

    def _place(self, name: str) -> Path:
        """Cut down to `images`, a missing `valid/images` would find every split's pictures."""
        images, path = self._source.images, as_path(name)
        least = next((count for count, part in enumerate(path.parts[::-1], start=1) if split_named(part)), 1)
        if images is None or _is_list(name):
            return locate([path], self._roots, least)[0]
        return images if images.absolute().name == path.name else locate([path], [images], least)[0]

    def _label_files(self, pictures: list[Path]) -> dict[Path, Path | None]:
        folders = {folder: self._label_folders(folder) for folder in {picture.parent for picture in pictures}}
        labels = {}
        for picture in pictures:
            options = (self._finder.find(folder / f"{picture.stem}.txt") for folder in folders[picture.parent])
            labels[picture] = next(filter(None, options), None)
        uses = Counter(filter(None, labels.values()))
        for file in (file for file, count in uses.items() if count > 1):
            twins = first_few([picture for picture, own in labels.items() if own == file])
            raise UserError(f"The pictures {twins} share the labels {file}. Keep one of them.")
        if pictures and not uses and pictures[0].exists():
            expected = _as_labels(pictures[0].parent) / f"{pictures[0].stem}.txt"
            raise UserError(f"No picture has a label file. That of {pictures[0]} belongs at {expected}.")
        return labels

    def _label_folders(self, pictures: Path) -> list[Path]:
        folders, images = [_as_labels(pictures), pictures.absolute()], self._source.images
        if images and pictures.absolute().is_relative_to(images.absolute()):
            labels, below = self._path.parent / "labels", pictures.absolute().relative_to(images.absolute())
            folders += [labels / images.absolute().name / below, labels / below]
        return folders


def _is_list(name: str) -> bool:
    return name.lower().endswith(".txt")


def _as_labels(pictures: Path) -> Path:
    """The folder with its last `images` turned into `labels`."""
    parts = pictures.absolute().parts
    last = max((index for index, part in enumerate(parts) if part.lower() == "images"), default=None)
    return Path(*parts) if last is None else Path(*parts[:last], "labels", *parts[last + 1 :])
