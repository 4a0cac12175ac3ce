"""Everyone in one pass, on your own pictures: `starter`, tuned on whole pictures. The input is shaped like them."""

from ml_collections import ConfigDict

from kbof_jax import load_recipe


def get_config() -> ConfigDict:
    config = load_recipe("finetune")
    config.model.mode = "bottom_up"
    config.batch_size = 4
    config.eval_every = 1000  # whole pictures are slow to validate
    config.loss.adversarial_weight = 0.01  # bottom-up has not been measured without it
    config.loss.absent_weight = 0.0
    config.augment.rotation = 10.0
    config.augment.half_body = config.augment.erase = 0.0
    return config
