"""2D pose estimation in JAX: HRNet, Keypoint Biorientation Fields and adversarial training.

The names below are imported on first use, so that importing the package stays quick.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Poses": "core.poses",
    "UserError": "core.errors",
    "default_config": "training.recipes",
    "list_photos": "media.photos",
    "load": "inference.pose_model",
    "load_recipe": "training.recipes",
    "train": "training.loop",
    "tune_process": "core.process",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
