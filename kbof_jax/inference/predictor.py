"""A model's way of predicting, which its file names."""

from kbof_jax.core.crop import box_windows, picture_boxes
from kbof_jax.datasets.records import Dataset, Labels
from kbof_jax.inference.bottom_up import BottomUp
from kbof_jax.inference.route import Decoder, Route
from kbof_jax.inference.top_down import TopDown
from kbof_jax.media.crops import CropRequest
from kbof_jax.weights.model_info import ModelInfo

Predictor = TopDown | BottomUp


def make_predictor(info: ModelInfo, route: Route, decoder: Decoder = "highest") -> Predictor:
    return BottomUp(info, route) if info.mode == "bottom_up" else TopDown(info, route, decoder)


def crops_of(subjects: Labels, dataset: Dataset, info: ModelInfo) -> CropRequest:
    """What the model is shown of each subject: its box, or all of its picture."""
    boxes = picture_boxes(dataset.picture_sizes[subjects.pictures]) if info.mode == "bottom_up" else subjects.boxes
    return CropRequest([dataset.pictures[index] for index in subjects.pictures], box_windows(boxes, info.input_size))
