"""How the model that ships is made: the paper's method on DINOv2-small, tuned through adapters."""

from ml_collections import ConfigDict

from kbof_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "facebook/dinov2-small"
    config.steps = 6000
    config.batch_size = 16
    config.model.backbone = "dinov2_small"
    config.model.input_size = (224, 168)
    config.model.sigma = 1.5
    config.model.transformer.adapter_rank = 32
    config.model.transformer.frozen_blocks = 3
    config.model.transformer.neck_scale = 3
    config.model.transformer.neck_width = 64
    config.model.head.dilations = (1, 4, 8, 12)
    config.discriminator.backbone = "micro"
    config.discriminator.head.kind = "off"
    config.loss.absent_weight = 0.1
    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 2e-3
    config.optimizer.backbone_rate = 0.15
    config.optimizer.discriminator_learning_rate = 1e-3
    config.optimizer.reference_batch = 16
    config.optimizer.weight_decay = 0.05
    config.optimizer.max_gradient_norm = 1.0
    config.optimizer.warmup_steps = 200
    config.optimizer.schedule = "linear"
    config.augment.scale = 0.3
    config.augment.rotation = 25.0
    config.augment.shift = 0.05
    config.augment.half_body = 0.2
    config.augment.erase = 0.3
    config.augment.colour = 0.3
    config.augment.mild_ending = 0.15
    return config
