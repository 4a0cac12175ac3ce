"""`poses.json` and `poses.csv`, written record by record so that memory stays flat."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import replacing
from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import Skeleton

JSON_FILE, CSV_FILE = "poses.json", "poses.csv"

_BEGINNINGS = {
    JSON_FILE: (b'[\n{"source": ', b"[\n]"),
    CSV_FILE: (b"source,person,score,", b"source,frame,time,track_id,"),
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class PoseFiles:
    def __init__(self, json_file: IO[str], csv_file: IO[str], skeleton: Skeleton, has_video: bool) -> None:
        self._json, self._csv, self.records, self.people = json_file, csv.writer(csv_file), 0, 0
        joints = [_as_text(f"{joint}_{part}") for joint in skeleton.joints for part in ("x", "y", "score")]
        self._of_video = ["frame", "time", "track_id"] if has_video else []
        box = ["bbox_x", "bbox_y", "bbox_width", "bbox_height"]
        self._csv.writerow(["source", *self._of_video, "person", "score", *box, *joints])

    def add(self, source: str, poses: Poses, **facts: object) -> None:
        people = [_person(poses, index) for index in range(len(poses))]
        record = json.dumps({"source": source, **facts, "people": people}, allow_nan=False)
        self._json.write(f"{',' if self.records else ''}\n{record}")
        for index, person in enumerate(people):
            joints = [value for joint in person["keypoints"] for value in joint]
            of_video = [(facts | person).get(column) for column in self._of_video]
            self._csv.writerow([_as_text(source), *of_video, index, person["score"], *person["bbox"], *joints])
        self.records, self.people = self.records + 1, self.people + len(people)


def check_folder(folder: Path) -> None:
    """Only files that we wrote may be replaced."""
    for name, beginnings in _BEGINNINGS.items():
        if (folder / name).exists():
            with (folder / name).open("rb") as file:
                if not file.read(32).startswith(beginnings):
                    raise UserError(f"{folder / name} was not written by `kbof predict`. Choose another --out.")


@contextmanager
def open_pose_files(folder: Path, skeleton: Skeleton, has_video: bool) -> Iterator[PoseFiles]:
    """The files appear, whole, when the block ends."""
    text: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with replacing(folder / JSON_FILE, "w", **text) as json_file, replacing(folder / CSV_FILE, "w", **text) as csv_file:
        json_file.write("[")
        yield PoseFiles(json_file, csv_file, skeleton, has_video)
        json_file.write("\n]\n")


def _person(poses: Poses, index: int) -> dict[str, Any]:
    person: dict[str, Any] = {} if poses.track_ids is None else {"track_id": int(poses.track_ids[index])}
    person |= {
        "keypoints": np.column_stack([poses.keypoints[index].round(2), poses.keypoint_scores[index].round(4)]).tolist(),
        "score": float(poses.scores[index].round(4)),
        "bbox": poses.boxes[index].round(2).tolist(),
    }
    return person if poses.limb_scores is None else person | {"limb_scores": poses.limb_scores[index].round(4).tolist()}


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
