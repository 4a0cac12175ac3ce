"""The paper's method on HRNet-W48 at 384x288, which is probably its headline model."""

from ml_collections import ConfigDict

from kbof_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "timm/hrnet_w48.ms_in1k"
    config.model.backbone = "w48"
    config.model.input_size = (384, 288)
    config.model.sigma = 3.0
    return config
