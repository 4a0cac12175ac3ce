"""`kbof export`."""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.cli.loading import source_of
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder, read_bytes, write_atomically
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.splits import open_for_training, read_for_training
from kbof_jax.evaluation.evaluate import evaluate_model, joint_order
from kbof_jax.evaluation.scoring import headlines, rank
from kbof_jax.export.int8 import measure_ranges, quantise
from kbof_jax.export.runtimes import best_runtime
from kbof_jax.inference.calibration import calibration_crops
from kbof_jax.inference.choice import choose_route, describe_file
from kbof_jax.inference.graphs import keypoints_graph, network_graph
from kbof_jax.inference.onnx_check import check_exported, made_up_crops
from kbof_jax.inference.onnx_file import encode_exported, read_exported
from kbof_jax.inference.predictor import make_predictor
from kbof_jax.inference.route import Precision
from kbof_jax.weights.model_file import decode_model
from kbof_jax.weights.model_info import ModelFile, read_model_file

log = logging.getLogger(__name__)

_CHECKED_CROPS = 4
_USUAL_LOSS = 0.01


def run(options: Namespace) -> None:
    out: Path = options.out
    _check_options(options)
    source = read_model_file(options.model)
    model = decode_model(source)
    info, crops = replace(model.info, scored_in_bfloat16=False), made_up_crops(model.info)
    if options.int8:
        training, validation = open_for_training(read_for_training(source_of(options)), seed=0)
        joint_order(info.skeleton, validation)
        typical = calibration_crops(training, info)
        crops = np.concatenate([typical[:_CHECKED_CROPS], crops])
    make_folder(out.parent)

    network, decoder = network_graph(model), keypoints_graph(info)
    exported = ModelFile(out, encode_exported(info, network, decoder))
    agreement = check_exported(exported, model, crops)
    ties = f", of which {agreement.ties} could go either way" * bool(agreement.ties)
    print(f"In float32 it agrees with JAX to {agreement.pixels:.4f} pixels, on {agreement.joints} joints{ties}.")
    if options.int8:
        network = quantise(network, measure_ranges(network, ({"crops": crop[None]} for crop in typical)))
        print(f"Calibrated on {len(typical)} subjects of {training.name}.")
        info = replace(info, scored_in_bfloat16=best_runtime().has_bfloat16)
        exported = ModelFile(out, encode_exported(info, network, decoder))
        _report_change(source, exported, validation)
    write_atomically(out, exported.content)
    found = f"{info.most_subjects} candidates for each of " if info.mode == "bottom_up" else ""
    print(
        f"Wrote {out} ({len(exported.content) / 1e6:.1f} MB): from uint8 crops of "
        f"{info.input_size[0]}x{info.input_size[1]} to {found}{len(info.skeleton.joints)} keypoints and their scores."
    )


def _check_options(options: Namespace) -> None:
    out: Path = options.out
    if out.suffix.lower() != ".onnx":
        raise UserError(f"--out names an ONNX file, so it must end in .onnx. Try {out}.onnx.")
    if options.int8 and not options.data:
        raise UserError("--int8 needs labelled pictures, to calibrate on and to measure the loss. Pass --data.")
    if not options.int8 and (options.data or options.images or options.skeleton or options.category):
        raise UserError("Only an int8 export reads data. Pass --int8, or leave out --data and its options.")
    if out.exists():
        try:
            read_exported(ModelFile(out, read_bytes(out)))
        except UserError as error:
            raise UserError(f"{out} already exists, and is no export of kbof's. Choose another --out.") from error


def _report_change(source: ModelFile, exported: ModelFile, dataset: Dataset) -> None:
    """Each is scored as `kbof eval` scores it."""
    before, after = _score(source, "float32", dataset), _score(exported, "auto", dataset)
    name, protocol = next(iter(headlines(before))), after["protocol"]
    for note in protocol["notes"]:
        log.warning(f"{dataset.name}: {note}")
    print(
        f"{name} {before[name]:.3f} in float32, {after[name]:.3f} in int8: a change of "
        f"{after[name] - before[name]:+.3f}, on {protocol['subjects']} subjects of {dataset.name}."
    )
    if round(rank(before) - rank(after), 3) > _USUAL_LOSS:
        log.warning("That is more than int8 usually costs. Without --int8, the export loses nothing.")


def _score(file: ModelFile, precision: Precision, dataset: Dataset) -> dict[str, Any]:
    info = describe_file(file)
    return evaluate_model(make_predictor(info, choose_route(file, info, precision)), dataset).metrics
