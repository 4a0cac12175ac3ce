"""Measure the ranges with which `starter` and the detector run in int8, and store them in the package.

Usage: python scripts/calibrate.py COCO_FOLDER. It reads the training split only. Run it when either network or its
graph changes, then measure the loss again with the commands in docs/starter.md.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_training, read_for_training
from kbof_jax.export.int8 import Ranges, measure_ranges
from kbof_jax.inference.calibration import calibration_crops
from kbof_jax.inference.detector import DetectorSettings, detector_inputs
from kbof_jax.inference.graphs import detector_graph, network_graph
from kbof_jax.media.images import read_picture
from kbof_jax.weights.built_in import DETR, ranges_path
from kbof_jax.weights.model_file import decode_model
from kbof_jax.weights.model_info import read_model_file

PHOTOS = 48


def store(digest: str, ranges: Ranges) -> None:
    path = ranges_path(digest)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(safetensors.numpy.save({name: array.astype(np.float32) for name, array in ranges.items()}))
    print(f"Wrote {path}: {len(ranges)} tensors")


def main(data: str) -> None:
    training, _ = open_for_training(read_for_training(Source(Path(data))), seed=0)
    starter = read_model_file("starter")
    model = decode_model(starter)
    crops = calibration_crops(training, model.info)
    store(starter.digest, measure_ranges(network_graph(model), ({"crops": crop[None]} for crop in crops)))

    pictures = training.pictures[:: len(training.pictures) // PHOTOS + 1]
    photos = (detector_inputs(read_picture(picture), DetectorSettings.size)._asdict() for picture in pictures)
    store(DETR.sha256, measure_ranges(detector_graph(), photos))


if __name__ == "__main__":
    main(*sys.argv[1:])
