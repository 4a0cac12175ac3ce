"""The paper's method on HRNet-W18-small at 256x192: the cheapest recipe for real photos."""

from ml_collections import ConfigDict

from kbof_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "timm/hrnet_w18_small_v2.ms_in1k"
    config.model.backbone = "w18_small"
    return config
