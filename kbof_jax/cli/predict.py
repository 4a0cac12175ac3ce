"""`kbof predict`."""

import logging
from argparse import Namespace
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import numpy as np
from tqdm import tqdm

from kbof_jax.cli.folders import new_folder
from kbof_jax.cli.loading import load_pose_model
from kbof_jax.core.errors import UserError, amount, first_few
from kbof_jax.core.files import make_folder
from kbof_jax.core.poses import Poses
from kbof_jax.core.signals import Interrupted, deferred_signals
from kbof_jax.datasets.photo_boxes import read_photo_boxes
from kbof_jax.inference.pose_files import CSV_FILE, JSON_FILE, check_folder, open_pose_files
from kbof_jax.media.drawings import drawing_paths, write_drawing
from kbof_jax.media.images import Pixels
from kbof_jax.media.photos import check_photo, list_photos, map_photos, open_photo
from kbof_jax.viz.skeletons import draw_poses

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    photos, out = list_photos(*options.sources), options.out or new_folder("predict")
    given = None if options.boxes in (None, "detect", "whole") else read_photo_boxes(Path(options.boxes), photos)
    check_folder(out)
    _check_any_readable(photos)
    model = load_pose_model(options)
    if (options.boxes or model.info.default_boxes) == "detect":
        _ = model.detector  # a failed download stops the command before it writes anything
    make_folder(out)

    drawings, unread = drawing_paths(photos, out), []

    def process(index: int) -> tuple[Poses, dict[str, object]] | UserError | None:
        if signals:  # it was waiting for its turn
            return None
        with ExitStack() as stack:
            try:
                pixels = stack.enter_context(open_photo(photos[index]))
            except UserError as error:
                return error
            return predict_and_draw(index, pixels)

    def predict_and_draw(index: int, pixels: Pixels) -> tuple[Poses, dict[str, object]]:
        boxes, scores = (options.boxes, None) if given is None else np.hsplit(given[index], [4])
        poses = model.predict_pixels(pixels, boxes, None if scores is None else scores[:, 0], options.flip_test)
        facts: dict[str, object] = {"width": pixels.shape[1], "height": pixels.shape[0]}
        if not options.no_drawings:
            write_drawing(drawings[index], draw_poses(pixels, poses, model.skeleton))
            facts["drawing"] = drawings[index].name
        return poses, facts

    with deferred_signals() as signals, open_pose_files(out, model.skeleton) as files:
        results = map_photos(process, takewhile(lambda _: not signals, range(len(photos))))
        for index, result in enumerate(tqdm(results, total=len(photos), unit="photo", leave=False, disable=None)):
            if isinstance(result, UserError):
                log.warning(str(result))
                unread.append(photos[index])
            elif result:
                files.add(str(photos[index]), result[0], **result[1])
        if not files.records:  # empty tables would replace an earlier run's
            raise Interrupted(signals[0]) if signals else UserError("No photo could be read, so nothing was written.")

    drawn = [] if options.no_drawings else [drawings[0] if len(photos) == 1 else "a drawing of each photo"]
    print(f"Found {amount(files.people, 'pose')} in {amount(files.records, 'photo')}.")
    print("Wrote", ", ".join(map(str, [out / JSON_FILE, out / CSV_FILE, *drawn])))
    if signals:
        raise Interrupted(signals[0])
    if unread:
        raise UserError(
            f"{len(unread)} of {len(photos)} photos could not be read and are left out: {first_few(unread)}."
        )


def _check_any_readable(photos: list[Path]) -> None:
    """With nothing to read, say so before a model loads."""
    errors = []
    for photo in photos:
        try:
            check_photo(photo)
            return
        except UserError as error:
            errors.append(error)
    others = f" Nor can the others be read: {first_few(photos[1:])}." if photos[1:] else ""
    raise UserError(f"{errors[0]}{others}")
