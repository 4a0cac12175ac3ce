"""What the user says about a data set, and the splits that a reader finds in it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kbof_jax.core.errors import UserError
from kbof_jax.core.joint_names import canonical_name
from kbof_jax.datasets.records import Dataset

Splits = dict[str, Callable[[], Dataset]]  # by one of `STANDARD_SPLITS`, or else by the name that the labels use

STANDARD_SPLITS = TRAIN, VALIDATION, TEST = "train", "validation", "test"
SKELETON_FILE = "skeleton.yaml"
LABEL_FOLDERS = ("annotations", "annot", "labels")

_SPLIT_WORDS = {TRAIN: "train(ing)?", VALIDATION: "val(id(ation)?)?", TEST: "test(ing)?"}


@dataclass(frozen=True)
class Source:
    data: Path  # a data set's folder, or one file of labels
    images: Path | None = None
    skeleton: Path | None = None
    category: str | None = None

    def __post_init__(self) -> None:
        for name in ("data", "images", "skeleton"):
            if (path := getattr(self, name)) and not path.exists():
                raise UserError(f"{path} does not exist. Check the path given as --{name}.")

    def name_of(self, part: str) -> str:
        """What messages call one part of the data set, such as a split's file."""
        return f"{self.data.resolve().name}/{part}" if self.data.is_dir() else part

    def skeleton_file(self) -> Path | None:
        """The one that was given, or else the data set's own."""
        folder = self.data if self.data.is_dir() else root_of(self.data)
        return self.skeleton or (folder / SKELETON_FILE if (folder / SKELETON_FILE).is_file() else None)


def root_of(label_file: Path) -> Path:
    beside = label_file.absolute().parent
    return beside.parent if beside.name.lower() in LABEL_FOLDERS else beside


def split_named(name: str) -> str | None:
    """The split that a file or folder is named for. The last word decides, as in `train_set_val.json`."""
    words = reversed(re.findall("[a-z]+", canonical_name(name)))
    return next((split for word in words for split, form in _SPLIT_WORDS.items() if re.fullmatch(form, word)), None)
