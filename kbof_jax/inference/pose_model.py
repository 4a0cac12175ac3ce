"""A model and the detector together: from a photo or a video to its poses."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from kbof_jax.core.crop import Boxes, Size
from kbof_jax.core.errors import UserError
from kbof_jax.core.poses import Poses
from kbof_jax.core.typed import from_plain
from kbof_jax.inference.bottom_up import BottomUp
from kbof_jax.inference.choice import choose_detector, choose_route, describe_file
from kbof_jax.inference.detector import Detector, DetectorSettings
from kbof_jax.inference.predictor import Predictor, make_predictor
from kbof_jax.inference.route import Decoder, Precision
from kbof_jax.inference.top_down import Scores, TopDown
from kbof_jax.media.images import Pixels
from kbof_jax.media.photos import as_pixels, list_photos, map_photos, open_photo, read_photo
from kbof_jax.media.video_sources import name_video
from kbof_jax.viz.skeletons import draw_poses
from kbof_jax.weights.model_info import ModelFile, ModelInfo, Side, read_model_file

if TYPE_CHECKING:
    from kbof_jax.inference.video import TrackedFrame
    from kbof_jax.media.video_reader import Frame

Source = str | os.PathLike | np.ndarray

_FARTHEST = 1e6  # pixels


def load(
    model: str | os.PathLike = "starter",
    precision: Precision = "auto",
    detector_size: int = DetectorSettings.size,
    detector_threshold: float = DetectorSettings.threshold,
    decoder: Decoder = "highest",
    input_size: Size | None = None,
) -> PoseModel:
    """Load a built-in model by name, a `.safetensors` or `.onnx` file, or a run's folder.

    `input_size` is a height and width at which a bottom-up model is to see each picture, in place of its own.
    """
    loaded = open_model(model, precision, detector_size, detector_threshold, decoder, input_size)
    loaded.predictor()
    return loaded


def open_model(
    model: str | os.PathLike,
    precision: Precision,
    detector_size: int | None,
    detector_threshold: float | None,
    decoder: Decoder,
    input_size: Size | None,
) -> PoseModel:
    """As `load`, but no network is compiled yet. The detector takes its default for a setting that is None."""
    given = {"size": detector_size, "threshold": detector_threshold}
    detector = from_plain(DetectorSettings, {k: v for k, v in given.items() if v is not None}, "detector")
    precision = from_plain(Precision, precision, "precision")  # type: ignore[arg-type]
    decoder = from_plain(Decoder, decoder, "decoder")  # type: ignore[arg-type]
    size = None if input_size is None else from_plain(tuple[Side, Side], input_size, "input_size")
    file = read_model_file(model if isinstance(model, str) else Path(model))
    return PoseModel(file, describe_file(file, size), precision, decoder, detector)


class PoseModel:
    def __init__(
        self, file: ModelFile, info: ModelInfo, precision: Precision, decoder: Decoder, detector: DetectorSettings
    ) -> None:
        self.digest, self.info, self.skeleton = file.digest, info, info.skeleton
        self._file, self._precision, self._decoder, self._detector_settings = file, precision, decoder, detector
        self._predictors: dict[bool, Predictor] = {}
        self._detector: Detector | None = None
        self._lock = Lock()

    def predictor(self, in_turn: bool = False) -> Predictor:
        """Compiled when it is first needed: for calls side by side, or for one after another."""
        with self._lock:
            if in_turn not in self._predictors:
                route = choose_route(self._file, self.info, self._precision, in_turn)
                self._predictors[in_turn] = make_predictor(self.info, route, self._decoder)
        return self._predictors[in_turn]

    def prepare(self, boxes: str | None, for_photos: bool, for_video: bool) -> None:
        """Load now the networks that this work will need."""
        detects = self._box_source(boxes) == "detect"
        for in_turn in [False] * for_photos + [detects] * for_video:
            self.predictor(in_turn)
        if detects:
            _ = self.detector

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
        order, with one pose each; detected people come best first. A bottom-up model takes no boxes.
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
        boxes, predictor = self._box_source(boxes), self.predictor()
        if isinstance(predictor, BottomUp):
            return predictor.predict(pixels, flip_test)
        if isinstance(boxes, str) and boxes == "detect":
            poses = predictor.predict(pixels, *self.detector.find_people(pixels), flip_test)
            poses = poses[predictor.distinct(poses)]
            return poses[poses.scores > 0]
        if isinstance(boxes, str):
            return predictor.predict_whole(pixels, flip_test)
        return predictor.predict(pixels, boxes, np.ones(len(boxes)) if box_scores is None else box_scores, flip_test)

    def track(
        self, source: str | int | os.PathLike, boxes: str | None = None, smooth: bool = True, flip_test: bool = False
    ) -> Iterator[TrackedFrame]:
        """Each frame of a video file, a camera (by its number) or a stream (by its URL), with its tracked poses.

        `boxes` is "detect" or "whole". A damaged video raises `UserError` after the last frame that can be read.
        """
        from kbof_jax.media.video_reader import Video

        if not (isinstance(source, str | int | os.PathLike) and isinstance(_checked_boxes(boxes), str | None)):
            raise UserError('`track` takes one path, camera number or URL, and as boxes "detect" or "whole".')
        self.prepare(boxes, for_photos=False, for_video=True)  # first, so that a live source does not have to wait
        return self.track_frames(Video(name_video(source)).frames(), boxes, smooth, flip_test)

    def track_frames(
        self, frames: Iterable[Frame], boxes: str | None, smooth: bool, flip_test: bool
    ) -> Iterator[TrackedFrame]:
        """As `track`, for checked arguments."""
        # Imported here, as photos need neither PyAV nor SciPy.
        from kbof_jax.inference.following import Follower
        from kbof_jax.inference.video import track_ahead, track_in_turn
        from kbof_jax.tracking.tracker import Tracker

        tracker = Tracker(self.skeleton, smooth)
        if self._box_source(boxes) == "detect" and isinstance(top_down := self.predictor(in_turn=True), TopDown):
            return track_in_turn(frames, Follower(top_down, self.detector, tracker, flip_test).follow)
        return track_ahead(frames, lambda pixels: self.predict_pixels(pixels, boxes, flip_test=flip_test), tracker)

    def draw(self, source: Source, poses: Poses) -> Pixels:
        """The upright photo with the poses on it, as an RGB array."""
        return draw_poses(_pixels(source), poses, self.skeleton)

    def _box_source[Given](self, boxes: Given | None) -> Given | str:
        if self.info.mode == "top_down":
            return self.info.default_boxes if boxes is None else boxes
        if boxes is not None and not (isinstance(boxes, str) and boxes in ("detect", "whole")):
            raise UserError("A bottom-up model finds everyone by itself, and takes no boxes. Leave them out.")
        return "whole"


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
