"""The photos of `kbof predict`, several at once."""

import logging
from argparse import Namespace
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import numpy as np
from tqdm import tqdm

from kbof_jax.core.errors import UserError
from kbof_jax.core.poses import Poses
from kbof_jax.inference.pose_files import PoseFiles
from kbof_jax.inference.pose_model import PoseModel
from kbof_jax.media.drawings import write_drawing
from kbof_jax.media.images import Pixels
from kbof_jax.media.photos import map_photos, open_photo
from kbof_jax.viz.skeletons import draw_poses

log = logging.getLogger(__name__)


def write_photos(
    photos: list[Path],
    drawings: list[Path],
    given: list[np.ndarray] | None,
    model: PoseModel,
    options: Namespace,
    files: PoseFiles,
    signals: list[int],
) -> list[Path]:
    """Returns those that could not be read. `given` holds each photo's boxes with their scores."""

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

    unread, results = [], map_photos(process, takewhile(lambda _: not signals, range(len(photos))))
    for index, result in enumerate(tqdm(results, total=len(photos), unit="photo", leave=False, disable=None)):
        if isinstance(result, UserError):
            log.warning(str(result))
            unread.append(photos[index])
        elif result:
            files.add(str(photos[index]), result[0], **result[1])
    return unread
