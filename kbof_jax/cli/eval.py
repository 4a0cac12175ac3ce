"""`kbof eval`."""

import logging
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import numpy as np

from kbof_jax.cli.loading import load_pose_model
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder, write_json
from kbof_jax.datasets.checks import check_pictures, check_subjects
from kbof_jax.datasets.coco_results import read_detections, read_predictions, write_predictions
from kbof_jax.datasets.layout import open_for_evaluation
from kbof_jax.datasets.records import Dataset
from kbof_jax.evaluation.report import METRICS_FILE, Evaluation, score_predictions, summarise

log = logging.getLogger(__name__)

_PREDICTIONS_FILE = "predictions.json"


def run(options: Namespace) -> None:
    dataset = open_for_evaluation(options.data, options.images)
    if options.out:
        _prepare_output(options)
    evaluation = _of_predictions(options, dataset) if options.predictions else _of_model(options, dataset)
    for note in evaluation.metrics["protocol"]["notes"]:
        log.warning(f"{dataset.name}: {note}")
    print(summarise(evaluation.metrics))
    if options.out:
        write_json(options.out / METRICS_FILE, evaluation.metrics)
        copy = options.out / _PREDICTIONS_FILE
        if not (options.predictions and copy.exists() and copy.samefile(options.predictions)):
            write_predictions(copy, evaluation.predictions, evaluation.dataset)
        print(f"Wrote {options.out / METRICS_FILE} and {copy}")


def _prepare_output(options: Namespace) -> None:
    out: Path = options.out
    if (out / "checkpoints").exists():
        raise UserError(f"{out} is a run's folder, whose {METRICS_FILE} would be lost. Try --out {out / 'eval'}.")
    written = {(out / name).resolve() for name in (METRICS_FILE, _PREDICTIONS_FILE)}
    for given in (options.data, options.boxes):
        if given and Path(given).resolve() in written:
            raise UserError(f"Writing to {out} would replace {given}. Choose another --out.")
    make_folder(out)


def _of_predictions(options: Namespace, dataset: Dataset) -> Evaluation:
    if options.boxes or options.no_flip_test:
        raise UserError("A predictions file is scored as it stands. Leave out --boxes and --no-flip-test.")
    if not dataset.labels.scored.any():
        raise UserError(f"{dataset.name} has no labelled keypoints to score against. Give labelled --data.")
    protocol = {"boxes": None, "flip_test": None, "predictions_file": options.predictions.name}
    return score_predictions(read_predictions(options.predictions, dataset), dataset, protocol)


def _of_model(options: Namespace, dataset: Dataset) -> Evaluation:
    # Imported here, as scoring a file needs no Flax.
    from kbof_jax.evaluation.evaluate import detected_boxes, evaluate_model, joint_order, label_boxes
    from kbof_jax.evaluation.unseen import is_all_seen, leave_out, trained_on
    from kbof_jax.weights.model_file import BUILT_IN

    if not dataset.labels.scored.any() and not options.out:
        raise UserError(f"{dataset.name} has no labelled keypoints. To get results without a score, pass --out.")
    source = options.boxes or "labels"
    given = None if source in ("labels", "detect") else read_detections(Path(source), dataset)
    model = load_pose_model(options)
    joint_order(model.skeleton, dataset)
    if source == "labels":
        dataset = check_subjects(dataset)
    else:
        with_boxes = np.arange(len(dataset.pictures)) if given is None else given.pictures
        dataset = check_pictures(dataset, np.concatenate([with_boxes, dataset.subjects.pictures]))

    seen = trained_on(model.info, dataset) & (not options.keep_trained_on)
    if options.model in BUILT_IN and is_all_seen(dataset, seen):
        raise UserError(
            f"{options.model} was trained on all {seen.sum()} pictures of {dataset.name}, so leaving them out leaves "
            "nothing to score. Give other --data, or pass --keep-trained-on."
        )
    dataset, kept = leave_out(dataset, seen)
    if given is not None:
        detections = given.select_pictures(kept)
    else:
        detections = detected_boxes(model.detector, dataset) if source == "detect" else label_boxes(dataset)
    evaluation = evaluate_model(model.top_down, dataset, detections, Path(source).name, not options.no_flip_test)
    evaluation.metrics["protocol"]["left_out_as_trained_on"] = None if options.keep_trained_on else int((~kept).sum())
    if source == "detect":
        evaluation.metrics["protocol"]["detector"] = asdict(model.detector.settings)
    return evaluation
