"""`kbof train`."""

from argparse import Namespace
from pathlib import Path

from kbof_jax.core.errors import UserError
from kbof_jax.evaluation.report import summarise
from kbof_jax.training.loop import train
from kbof_jax.training.recipes import load_recipe, override
from kbof_jax.training.run_folder import PREVIEW_FILE
from kbof_jax.weights.model_file import MODEL_FILE


def run(options: Namespace) -> None:
    if options.data and not options.config:
        if not options.data.exists():
            raise UserError(f"{options.data} does not exist. Give --data a data set's folder or an annotation file.")
        raise UserError("Choose a recipe for this data, for example with --config coco_w18 --init none.")
    recipe = options.config or "demo"
    config = load_recipe(recipe)
    flags = [(name, getattr(options, name)) for name in ("data", "images", "init", "precision", "steps", "minutes")]
    changes = options.overrides + [(name, str(value)) for name, value in flags if value is not None]
    lengths = {key for key, _ in changes} & {"minutes", "steps", "epochs"}
    if len(lengths) > 1:
        raise UserError(f"The run's length is given as both {' and '.join(sorted(lengths))}. Keep one of them.")
    if lengths:  # the length that was typed replaces the recipe's, in whatever unit
        config.minutes = config.steps = None
    for key, text in changes:
        override(config, key, text)

    workdir = options.workdir or Path("runs") / Path(recipe).stem
    metrics = train(config, workdir, options.started)
    print(f"Best model, from step {metrics['step']}: {summarise(metrics)}")
    print(f"Model: {workdir / MODEL_FILE}\nPicture: {workdir / PREVIEW_FILE}")
