"""A model and the detector together: from a photo to its poses."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from threading import Lock
from typing import Any, Literal, overload

import numpy as np

from kbof_jax.core.crop import Boxes
from kbof_jax.core.errors import UserError
from kbof_jax.core.poses import Poses
from kbof_jax.core.typed import from_plain
from kbof_jax.inference.choice import choose_detector, choose_route
from kbof_jax.inference.detector import Detector, DetectorSettings
from kbof_jax.inference.route import Decoder, Precision
from kbof_jax.inference.top_down import Scores, TopDown
from kbof_jax.media.images import Pixels
from kbof_jax.media.photos import as_pixels, list_photos, map_photos, open_photo, read_photo
from kbof_jax.viz.skeletons import draw_poses
from kbof_jax.weights.model_info import read_model_file

Source = str | os.PathLike | np.ndarray

_FARTHEST = 1e6  # pixels


def load(
    model: str | os.PathLike = "starter",
    precision: Precision = "auto",
    detector_size: int = DetectorSettings.size,
    detector_threshold: float = DetectorSettings.threshold,
    decoder: Decoder = "highest",
) -> PoseModel:
    """Load a built-in model by name, a `.safetensors` or `.onnx` file, or a run's folder."""
    detector = from_plain(DetectorSettings, {"size": detector_size, "threshold": detector_threshold}, "detector")
    precision = from_plain(Precision, precision, "precision")  # type: ignore[arg-type]
    decoder = from_plain(Decoder, decoder, "decoder")  # type: ignore[arg-type]
    file = read_model_file(model if isinstance(model, str) else Path(model))
    return PoseModel(file.digest, TopDown(*choose_route(file, precision), decoder), detector, precision)


class PoseModel:
    def __init__(self, digest: str, top_down: TopDown, detector: DetectorSettings, precision: Precision) -> None:
        self.digest, self.info, self.skeleton = digest, top_down.info, top_down.info.skeleton
        self.top_down, self._detector_settings, self._precision = top_down, detector, precision
        self._detector: Detector | None = None
        self._lock = Lock()

    @property
    def detector(self) -> Detector:
        """Loaded when it is first needed."""
        with self._lock:
            self._detector = self._detector or Detector(*choose_detector(self._precision), self._detector_settings)
        return self._detector

    @overload
    def predict(self, source: list | tuple, boxes: Any = None, flip_test: bool = False) -> list[Poses]: ...
    @overload
    def predict(self, source: Source, boxes: Any = None, flip_test: bool = False) -> Any: ...
    def predict(self, source: Source | list | tuple, boxes: Any = None, flip_test: bool = False) -> Poses | list[Poses]:
        """The poses in a photo, given as a path or an RGB uint8 array. A list of those, or a folder, gives a list.

        `boxes` is "detect", "whole", or rows of x, y, width and height: for several photos, a list with rows for each.
        By default a model of people detects them, and any other takes the whole picture. Given boxes keep their
        order, with one pose each; detected people come best first.
        """
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            source = list_photos(source)
        if not isinstance(source, list | tuple):
            return self.predict_pixels(_pixels(source), _checked_boxes(boxes), flip_test=flip_test)
        each: Sequence[Any] = [boxes] * len(source) if boxes is None or isinstance(boxes, str) else boxes
        if len(each) != len(source):
            raise UserError(f"There are {len(source)} photos but {len(each)} lists of boxes. Give one for each.")
        checked = [_checked_boxes(own) for own in each]

        def predict_one(index: int) -> Poses:
            own = source[index]
            with open_photo(Path(own)) if isinstance(own, str | os.PathLike) else nullcontext(_pixels(own)) as pixels:
                return self.predict_pixels(pixels, checked[index], flip_test=flip_test)

        return list(map_photos(predict_one, range(len(source))))

    def predict_pixels(
        self, pixels: Pixels, boxes: Boxes | str | None, box_scores: Scores | None = None, flip_test: bool = False
    ) -> Poses:
        """As `predict`, for checked arguments."""
        boxes = self.info.default_boxes if boxes is None else boxes
        if isinstance(boxes, str) and boxes == "detect":
            poses = self.top_down.predict(pixels, *self.detector.find_people(pixels), flip_test)
            poses = poses[self.top_down.distinct(poses)]
            return poses[poses.scores > 0]
        if isinstance(boxes, str):
            return self.top_down.predict_whole(pixels, flip_test)
        return self.top_down.predict(
            pixels, boxes, np.ones(len(boxes)) if box_scores is None else box_scores, flip_test
        )

    def draw(self, source: Source, poses: Poses) -> Pixels:
        """The upright photo with the poses on it, as an RGB array."""
        return draw_poses(_pixels(source), poses, self.skeleton)


def _pixels(source: object) -> Pixels:
    if isinstance(source, str | os.PathLike):
        return read_photo(Path(source))
    if not isinstance(source, np.ndarray):
        raise UserError(f"A photo must be a path or an RGB uint8 NumPy array, not {type(source).__name__}.")
    return as_pixels(source)


def _checked_boxes(boxes: Any) -> Boxes | str | None:
    if boxes is None or isinstance(boxes, str):
        return None if boxes is None else from_plain(Literal["detect", "whole"], boxes, "boxes")  # type: ignore[arg-type]
    try:
        array = np.array(boxes, float)
    except TypeError, ValueError:
        array = np.full(1, np.nan)
    if array.size and (array.shape[1:] != (4,) or not (np.abs(array) < _FARTHEST).all() or array[:, 2:].min() <= 0):
        raise UserError("boxes must be rows of x, y, width and height in pixels, with both sides above 0.")
    return array.reshape(-1, 4)
