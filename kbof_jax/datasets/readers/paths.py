"""Finding files whose paths were written on another machine."""

import unicodedata
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath

from kbof_jax.datasets.records import ImageId
from kbof_jax.datasets.source import root_of, split_named

_SAMPLE = 30


class Finder:
    """Finds paths as Windows and macOS do, whatever their case and however their accents are composed."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, path: Path) -> Path | None:
        try:
            if path.exists():
                return path
        except OSError:  # a name too long to be a file's
            return None
        folder = self.find(path.parent) if path.parent != path else None
        if folder is None or not folder.is_dir():
            return None
        if folder not in self._listings:
            self._listings[folder] = {}
            for child in folder.iterdir():
                self._listings[folder].setdefault(_folded(child.name), []).append(child)
        found = self._listings[folder].get(_folded(path.name), [])
        return found[0] if len(found) == 1 else None


def as_path(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))


def locate(names: Sequence[PurePosixPath], folders: Sequence[Path], least_kept: int = 1) -> list[Path]:
    """Where these files lie: in the folder that holds the most of them, with as little as possible cut off the front.

    One rule serves all of them, so a missing file is never replaced by a namesake from elsewhere.
    """
    finder, sample = Finder(), names[:: max(1, len(names) // _SAMPLE)]
    distinct, depth = len(set(names)), max((len(name.parts) for name in names), default=1)
    best, best_folder, best_kept = 0, folders[0], depth
    for kept in range(depth, least_kept - 1, -1):
        if best == len(sample) or (kept < depth and len({name.parts[-kept:] for name in names}) < distinct):
            break
        for folder in folders:
            found = sum(finder.find(folder.joinpath(*name.parts[-kept:])) is not None for name in sample)
            if found > best:
                best, best_folder, best_kept = found, folder, kept
    paths = [best_folder.joinpath(*name.parts[-best_kept:]) for name in names]
    return [finder.find(path) or path for path in paths] if best else paths


def locate_pictures(names: Sequence[str], label_file: Path, images: Path | None) -> list[Path]:
    """Where a JSON file's pictures lie. The likeliest folders are tried first, and other splits' never."""
    paths = list(map(as_path, names))
    root = images or root_of(label_file)
    stem, split = label_file.stem.lower(), split_named(label_file.stem)
    parents = [folder for folder in (root, Finder().find(root / "images")) if folder and folder.is_dir()]
    children = sorted(child for parent in parents for child in parent.iterdir() if child.is_dir())
    named = [child for child in children if f"_{stem}".endswith(f"_{child.name.lower()}")]
    alike = [child for child in children if split and split_named(child.name) == split]
    others = [child for child in children if not split_named(child.name) and child != label_file.absolute().parent]
    # Among several folders, files of one name would be a guess.
    folders = [*named, *alike[: len(alike) == 1], *parents[::-1]] or [root]
    # And `video1`, the only folder there, must not stand in for that of `video2/1.jpg`.
    is_bare = all(len(path.parts) == 1 for path in paths)
    if len(others) == 1 and (
        is_bare or any(others[0].name in path.parts or Finder().find(others[0] / path) for path in paths[:_SAMPLE])
    ):
        folders += others
    return locate(paths, folders)


def image_ids_of(pictures: Sequence[Path]) -> Sequence[ImageId]:
    """For labels that have none: the files' names as numbers or text, with as many folders as tell them apart."""
    stems = [picture.stem for picture in pictures]
    options: list[Sequence[ImageId]] = [[int(stem) for stem in stems]] if all(map(str.isdecimal, stems)) else []
    endings = (["/".join(picture.parts[-kept:]) for picture in pictures] for kept in count(1))
    return next(ids for ids in chain(options, [stems], endings) if len(set(ids)) == len(set(pictures)))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
