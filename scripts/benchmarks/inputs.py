"""Writes what the rows read: untrained models, photos, and their subjects for the peer's loader."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from kbof_jax.cli.main import main
from kbof_jax.datasets.figures import write_figures
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_training, read_for_training
from kbof_jax.media.images import write_image
from kbof_jax.media.photos import read_photo

_FIGURES, _ENLARGEMENT, _GRAIN = 500, 4, 10


def write_model(recipe: str, path: str) -> None:
    """With the default precision that a run on this machine would give it."""
    from kbof_jax import load_recipe
    from kbof_jax.models.arithmetic import choose_arithmetic
    from kbof_jax.models.generator import Generator
    from kbof_jax.models.initial import initial_variables
    from kbof_jax.training.recipes import to_settings
    from kbof_jax.training.setup import describe_model
    from kbof_jax.weights.model_file import Model, save_model

    info = describe_model(to_settings(load_recipe(recipe)), None)
    info = replace(info, scored_in_bfloat16=choose_arithmetic().bfloat16)
    variables = initial_variables(Generator(info.generator, info.skeleton), np.random.default_rng(0), info.blank_input)
    save_model(Path(path), Model(info, variables))


def write_int8(model: str, path: str) -> None:
    figures = Path(path).with_name("figures")
    write_figures(figures, 8, 4, seed=0)
    raise SystemExit(main(["export", "--model", model, "--out", path, "--int8", "--data", str(figures)]))


def write_photos(folder: str) -> None:
    """Generated figures, enlarged and given grain, so that their files are about as large as COCO's."""
    write_figures(Path(folder), _FIGURES, 2, seed=0)
    random = np.random.default_rng(0)
    for path in Path(folder).glob("*/*.jpg"):
        pixels = cv2.resize(read_photo(path), None, fx=_ENLARGEMENT, fy=_ENLARGEMENT)
        write_image(path, (pixels + random.normal(0, _GRAIN, pixels.shape)).clip(0, 255).astype(np.uint8))
    for path in Path(folder).glob("annotations/*.json"):
        labels = json.loads(path.read_text())
        for image, subject in zip(labels["images"], labels["annotations"], strict=True):
            image["width"], image["height"] = pixels.shape[1::-1]
            subject["bbox"] = [_ENLARGEMENT * value for value in subject["bbox"]]
            subject["keypoints"] = [v * (1 if i % 3 == 2 else _ENLARGEMENT) for i, v in enumerate(subject["keypoints"])]
        path.write_text(json.dumps(labels))


def write_subjects(data: str, path: str) -> None:
    training, _ = open_for_training(read_for_training(Source(Path(data))), seed=0)
    subjects = training.subjects
    paths = [str(training.pictures[index].path) for index in subjects.pictures]
    joints = np.dstack([subjects.keypoints, subjects.flags])
    Path(path).write_text(json.dumps(list(zip(paths, subjects.boxes.tolist(), joints.tolist(), strict=True))))


if __name__ == "__main__":
    writers: dict[str, Callable[..., None]] = {
        "model": write_model,
        "int8": write_int8,
        "photos": write_photos,
        "subjects": write_subjects,
    }
    writers[sys.argv[1]](*sys.argv[2:])
