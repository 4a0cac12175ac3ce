"""Everyone in one pass, on generated scenes of overlapping figures. With --data, `bottom_up_finetune` is used."""

from ml_collections import ConfigDict

from kbof_jax import load_recipe


def get_config() -> ConfigDict:
    config = load_recipe("demo")
    config.model.mode = "bottom_up"
    config.figures.training = 3000
    config.figures.validation = 200
    config.steps = 2400
    config.batch_size = config.optimizer.reference_batch = 8
    config.model.input_size = (128, 128)
    config.model.head.width = 40
    config.optimizer.learning_rate = 5e-3
    config.augment.scale = 0.15
    config.augment.shift = 0.03
    return config
