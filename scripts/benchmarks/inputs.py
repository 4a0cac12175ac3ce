"""Writes what the rows read: an untrained model, or the subjects of a data set for the peer's loader."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from kbof_jax.datasets.figures import write_figures
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_training, read_for_training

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
    variables = initial_variables(Generator(info.generator, info.skeleton), np.random.default_rng(0), info.image_shape)
    save_model(Path(path), Model(info, variables))


def write_photos(folder: str) -> None:
    """Generated figures, enlarged and given grain, so that their files are about as large as COCO's."""
    write_figures(Path(folder), _FIGURES, 2, seed=0)
    random = np.random.default_rng(0)
    for path in Path(folder).glob("*/*.jpg"):
        pixels = cv2.resize(cv2.imread(str(path)), None, fx=_ENLARGEMENT, fy=_ENLARGEMENT)
        cv2.imwrite(str(path), (pixels + random.normal(0, _GRAIN, pixels.shape)).clip(0, 255).astype(np.uint8))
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
    {"model": write_model, "photos": write_photos, "subjects": write_subjects}[sys.argv[1]](*sys.argv[2:])
