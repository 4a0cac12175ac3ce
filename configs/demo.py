"""The whole method, small, on generated figures."""

from ml_collections import ConfigDict

from kbof_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.figures.training = 2000
    config.steps = 1000
    config.log_every = 50
    config.batch_size = 16
    config.model.backbone = "tiny"
    config.model.input_size = (64, 64)
    config.model.sigma = 1.5
    config.model.head.width = 32
    config.model.head.dilations = (1, 2, 4)
    config.discriminator.backbone = "micro"
    config.discriminator.head.kind = "off"
    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 6e-3
    config.optimizer.discriminator_learning_rate = 2e-3
    config.optimizer.reference_batch = 16
    config.optimizer.warmup_steps = 100
    config.optimizer.schedule = "linear"
    config.augment.scale = 0.05
    config.augment.rotation = 5.0
    return config
