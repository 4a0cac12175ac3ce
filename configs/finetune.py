"""Your own data, with any skeleton: `starter`, tuned further. The crop's shape and the run's length fit the data."""

from ml_collections import ConfigDict

from kbof_jax import load_recipe


def get_config() -> ConfigDict:
    config = load_recipe("starter")
    config.init = "starter"
    config.steps = config.epochs = config.batch_size = None
    config.model.input_size = None
    config.model.follow_init = True
    config.loss.adversarial_weight = 0.0  # the discriminator costs time and gained nothing; see docs/ablations.md
    config.input.patches = True
    config.optimizer.warmup_steps = 50
    return config
