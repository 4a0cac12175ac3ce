"""Plain HRNet-W32 at 256x192 with its authors' schedule and augmentation: none of the paper's additions."""

from ml_collections import ConfigDict

from kbof_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "timm/hrnet_w32.ms_in1k"
    config.model.upsampling = "nearest"
    config.model.head.kind = "off"
    config.model.fields = "off"
    config.loss.adversarial_weight = 0.0
    config.epochs = 210
    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.reference_batch = 128
    config.optimizer.drops = (0.81, 0.952)  # epochs 170 and 200
    config.augment.scale = 0.35
    config.augment.rotation = 45.0
    config.augment.half_body = 0.3
    return config
