"""`kbof eval`."""

import logging
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kbof_jax.cli.cluster import join_hosts
from kbof_jax.cli.loading import load_pose_model, source_of
from kbof_jax.core import hosts
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder, write_together
from kbof_jax.datasets.coco_results import read_detections, read_predictions, write_predictions
from kbof_jax.datasets.label_checks import check_labels
from kbof_jax.datasets.mpii_results import read_mat_predictions, write_mat_predictions
from kbof_jax.datasets.picture_checks import check_pictures, check_subjects
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.evaluation.comparison import evaluation_files
from kbof_jax.evaluation.scoring import METRICS_FILE, Evaluation, score_predictions, summarise
from kbof_jax.media.images import Pixels
from kbof_jax.reports.scores import write_evaluation_report

if TYPE_CHECKING:
    from kbof_jax.inference.predictor import Predictor

log = logging.getLogger(__name__)

_SHARED_FLAGS = (
    "input_size",
    "precision",
    "no_flip_test",
    "keep_trained_on",
    "decoder",
    "detector_size",
    "detector_threshold",
)
_WRITERS = {"predictions.json": write_predictions, "predictions.mat": write_mat_predictions}


def run(options: Namespace) -> None:
    join_hosts(options)
    with hosts.together() if options.hosts else nullcontext():
        dataset = open_for_evaluation(source_of(options), options.split)
        if options.out:
            _prepare_output(options)
        if options.predictions:
            _report(options, _of_predictions(options, dataset))
        else:
            _report(options, *_of_model(options, dataset))


@hosts.first_only
def _report(options: Namespace, evaluation: Evaluation, predictor: Predictor | None = None) -> None:
    dataset = evaluation.dataset
    for note in evaluation.metrics["protocol"]["notes"]:
        log.warning(f"{dataset.name}: {note}")
    print(summarise(evaluation.metrics))
    if options.out:
        write_together({options.out / name: content for name, content in evaluation_files(evaluation).items()})
        files = [options.out / name for name in _WRITERS if name.endswith(".json") or dataset.format == "MPII"]
        for file in files:
            if not (options.predictions and file.exists() and file.samefile(options.predictions)):
                _WRITERS[file.name](file, evaluation.predictions, dataset)
        name, previews = options.model or options.predictions.name, _previews(options, evaluation, predictor)
        report = write_evaluation_report(options.out, name, evaluation, previews)
        print("Wrote", ", ".join(str(path) for path in (options.out / METRICS_FILE, *files, report) if path))


def _previews(options: Namespace, evaluation: Evaluation, predictor: Predictor | None) -> dict[str, Pixels]:
    if predictor is None or not len(evaluation.scored.subjects):
        return {}
    from kbof_jax.evaluation.previews import draw_previews

    return draw_previews(predictor, evaluation.scored, not options.no_flip_test)


@hosts.first_only
def _prepare_output(options: Namespace) -> None:
    out: Path = options.out
    if any((out / name).exists() for name in ("checkpoints", "metrics.jsonl")):
        raise UserError(f"{out} is a run's folder, whose {METRICS_FILE} would be lost. Try --out {out / 'eval'}.")
    written = {(out / name).resolve() for name in (METRICS_FILE, *_WRITERS)}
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
    read = read_mat_predictions if options.predictions.suffix.lower() == ".mat" else read_predictions
    predictions, labelled = read(options.predictions, dataset), dataset.labelled_pictures
    if bare := len(np.setdiff1d(labelled, predictions.pictures)):
        dataset = dataset.with_notes(
            f"{bare} of {len(labelled)} labelled pictures have no prediction, and count as misses."
        )
    return score_predictions(predictions, dataset, protocol)


def _of_model(options: Namespace, dataset: Dataset) -> tuple[Evaluation, Predictor]:
    # Imported here, as scoring a file needs no Flax.
    from kbof_jax.core.checksum import checksum
    from kbof_jax.evaluation.evaluate import evaluate_model, joint_order
    from kbof_jax.evaluation.unseen import is_all_seen, trained_on
    from kbof_jax.weights.model_info import BUILT_IN

    source = options.boxes or "labels"
    if not dataset.labels.scored.any() and not options.out:
        raise UserError(f"{dataset.name} has no labelled keypoints. To get results without a score, pass --out.")
    if dataset.format == "MPII" and source != "labels":
        raise UserError("MPII is scored on its own crops, with no detector. Leave out --boxes.")
    if source == "detect" and len(dataset.category_ids) > 1:
        raise UserError(f"{dataset.name} has several categories, and the detector finds people. Pass --category.")
    given = None if source in ("labels", "detect") else read_detections(Path(source), dataset)
    model = load_pose_model(options)
    joint_order(model.skeleton, dataset)
    if bottom_up := model.info.mode == "bottom_up":
        _check_bottom_up(options, dataset)
        source = "labels"
    if source != "labels" or dataset.format == "MPII" or bottom_up:
        dataset = check_pictures(dataset, np.arange(len(dataset.pictures)) if given is None else given.pictures)
    if dataset.labels.scored.any() or (source == "labels" and dataset.format != "MPII" and not bottom_up):
        dataset = check_labels(check_subjects(dataset), refuse=False)

    must_be_unseen = options.model in BUILT_IN and not options.keep_trained_on
    if must_be_unseen and is_all_seen(dataset, seen := trained_on(model.info, dataset)):
        raise UserError(
            f"{options.model} was trained on all {seen.sum()} pictures of {dataset.name}, so leaving them out leaves "
            "nothing to score. Give other --data, or pass --keep-trained-on."
        )
    boxes = model.detector if source == "detect" else given
    flip_test = not options.no_flip_test
    if hosts.count() > 1:
        facts = {"weights": model.digest, "labels": dataset.fingerprint(), "boxes": checksum(given)}
        facts["precision"] = model.predictor().route.precision
        hosts.require_same(facts | {f"--{name.replace('_', '-')}": vars(options)[name] for name in _SHARED_FLAGS})
    predictor = model.predictor()
    return evaluate_model(predictor, dataset, boxes, Path(source).name, flip_test, options.keep_trained_on), predictor


def _check_bottom_up(options: Namespace, dataset: Dataset) -> None:
    if options.boxes not in (None, "detect"):
        raise UserError(f"{options.model} is a bottom-up model, which takes no boxes. Leave out --boxes.")
    if dataset.format == "MPII":
        raise UserError("MPII is scored on its own crops, which a bottom-up model does not take. Use a top-down one.")
    if len(dataset.category_ids) > 1:
        raise UserError(f"A bottom-up model does not tell the categories of {dataset.name} apart. Pass --category.")
