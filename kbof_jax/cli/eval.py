"""`kbof eval`."""

import logging
from argparse import Namespace
from pathlib import Path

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
            write_predictions(copy, evaluation.predictions, dataset)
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
    from kbof_jax.evaluation.evaluate import evaluate_model, label_boxes
    from kbof_jax.inference.top_down import TopDown
    from kbof_jax.models.arithmetic import choose_arithmetic
    from kbof_jax.weights.model_file import load_model

    if options.boxes == "detect":
        raise UserError("This version has no person detector. Give --boxes a COCO detection results file.")
    if not dataset.labels.scored.any() and not options.out:
        raise UserError(f"{dataset.name} has no labelled keypoints. To get results without a score, pass --out.")
    model = load_model(options.model)
    if options.boxes in (None, "labels"):
        dataset = check_subjects(dataset)
        detections, source = label_boxes(dataset), "labels"
    else:
        detections, source = read_detections(Path(options.boxes), dataset), Path(options.boxes).name
        dataset = check_pictures(dataset, detections.pictures)
    predictor = TopDown(model, choose_arithmetic(options.precision), flip_test=not options.no_flip_test)
    return evaluate_model(predictor, dataset, detections, source)
