"""The paper's method on HRNet-W32 at 256x256, for MPII. The paper starts it from a COCO model: give that as --init."""

from ml_collections import ConfigDict

from kbof_jax import load_recipe


def get_config() -> ConfigDict:
    config = load_recipe("coco_w32")
    config.model.input_size = (256, 256)
    return config
