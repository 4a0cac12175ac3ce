"""A model's way of predicting, which its file names."""

from kbof_jax.inference.bottom_up import BottomUp
from kbof_jax.inference.route import Decoder, Route
from kbof_jax.inference.top_down import TopDown
from kbof_jax.weights.model_info import ModelInfo

Predictor = TopDown | BottomUp


def make_predictor(info: ModelInfo, route: Route, decoder: Decoder = "highest") -> Predictor:
    return BottomUp(info, route) if info.mode == "bottom_up" else TopDown(info, route, decoder)
