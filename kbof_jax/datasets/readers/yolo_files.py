"""Finding a YOLO data set's description, and the pictures and label files of each split."""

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


def find_yolo_splits(source: Source) -> Splits:
    """None at all where the data has no YAML file that describes poses."""
    files = [source.data] if source.data.is_file() else sorted(source.data.glob("[!.]*.*"))
    documents = {file: read_yaml(file) for file in files if file.suffix.lower() in YAML_SUFFIXES}
    found = {file: value for file, value in documents.items() if isinstance(value, dict) and "kpt_shape" in value}
    if len(found) > 1:
        raise UserError(f"{source.data} has several YOLO files ({first_few(list(found))}). Give one as the data.")
    if not found:
        return {}
    ((path, description),) = found.items()
    # CVAT names each key after its subset, and gives it a list of pictures.
    keys = [
        key
        for key, value in description.items()
        if value not in ("", "null", "~", []) and (split_named(key) or (isinstance(value, str) and _is_list(value)))
    ]
    splits: Splits = {split_named(key) or key: partial(_read, path, description, key, source) for key in keys}
    if not keys or len(splits) < len(keys):
        raise UserError(f"{path} must name each split once, as in 'train: images/train'. It has: {first_few(keys, 9)}.")
    return splits


def _is_list(name: str) -> bool:
    return name.lower().endswith(".txt")


def _read(path: Path, description: dict[str, Any], key: str, source: Source) -> Dataset:
    root, value, finder = path.parent, description[key], Finder()
    stated_root = as_path("".join(texts([description.get("path", "")], f"{path}: 'path'")))
    roots = [*([source.images] if source.images else []), root / stated_root, root]
    pictures: list[Path] = []
    folders: list[Path] = []
    for name in texts(value if isinstance(value, list) else [value], f"{path}: '{key}'"):
        (place,) = locate([as_path(name)], roots)
        if place.is_dir():
            pictures += sorted(file for file in place.rglob("[!.]*") if is_photo(file))
            folders.append(place)
        elif place.is_file() and _is_list(name):
            lines = [as_path(line.strip()) for line in read_text(place).splitlines() if line.strip()]
            pictures += locate(lines, [*roots[:-2], place.parent, *roots[-2:]])
        else:
            raise UserError(f"{path}: '{key}' names {name}, which is no folder or list of pictures there. Correct it.")

    labels = {picture: _label_file(picture, finder) for picture in pictures}
    if len(set(filter(None, labels.values()))) < sum(map(bool, labels.values())):
        twins = sorted(labels, key=lambda picture: picture.with_suffix(""))
        twin = next(
            a for a, b in zip(twins, twins[1:] + twins[:1], strict=True) if labels[a] and labels[a] == labels[b]
        )
        raise UserError(f"{twin} and another picture share the labels {labels[twin]}. Keep one of them.")
    dataset = read_yolo(path, description, labels, source.name_of(key), source.category)
    written = (file for folder in folders if (own := _label_folder(folder, finder)) for file in own.rglob("[!.]*.txt"))
    lost = sorted({file for file in written if file.name != "classes.txt"} - set(labels.values()))
    note = f"{len(lost)} label files have no picture, and were left out: {first_few(lost)}."
    return dataset.with_notes(note) if lost else dataset


def _label_folder(pictures: Path, finder: Finder) -> Path | None:
    """The path with its last `images` turned into `labels`."""
    parts = list(pictures.absolute().parts)
    places = [index for index, part in enumerate(parts) if part.lower() == "images"]
    return finder.find(Path(*parts[: places[-1]], "labels", *parts[places[-1] + 1 :])) if places else None


def _label_file(picture: Path, finder: Finder) -> Path | None:
    return finder.find((_label_folder(picture.parent, finder) or picture.parent) / f"{picture.stem}.txt")
