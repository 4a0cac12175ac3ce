"""The paper's method on HRNet-W32 at 256x192."""

from ml_collections import ConfigDict

from kbof_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "timm/hrnet_w32.ms_in1k"
    return config
