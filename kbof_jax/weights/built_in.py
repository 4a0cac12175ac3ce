"""The detector's weights, and the ranges with which it and `starter` run in int8."""

from pathlib import Path

from kbof_jax.weights.model_info import HubWeights

DETR = HubWeights("facebook/detr-resnet-50", "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81")


def ranges_path(digest: str) -> Path:
    """`scripts/calibrate.py` writes these. Each is named by its network's SHA-256, so no other weights can meet it."""
    return Path(__file__).with_name("int8_ranges") / f"{digest[:32]}.safetensors"


def read_ranges(digest: str) -> bytes | None:
    path = ranges_path(digest)
    return path.read_bytes() if path.exists() else None
