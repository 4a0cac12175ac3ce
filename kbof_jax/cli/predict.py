"""`kbof predict`."""

import logging
from argparse import Namespace
from pathlib import Path

from kbof_jax.cli.folders import new_folder
from kbof_jax.cli.loading import load_pose_model
from kbof_jax.cli.predict_photos import write_photos
from kbof_jax.core.errors import UserError, amount, first_few
from kbof_jax.core.files import make_folder
from kbof_jax.core.signals import Interrupted, deferred_signals
from kbof_jax.core.threads import read_ahead
from kbof_jax.datasets.photo_boxes import read_photo_boxes
from kbof_jax.inference.pose_files import CSV_FILE, JSON_FILE, PoseFiles, check_folder, open_pose_files
from kbof_jax.inference.pose_model import PoseModel
from kbof_jax.media.drawings import PHOTO_ENDING, VIDEO_ENDING, drawing_paths
from kbof_jax.media.photos import check_photo, list_sources
from kbof_jax.media.video_sources import VideoSource

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    (photos, videos), out = list_sources(*options.sources), options.out or new_folder("predict")
    has_file = options.boxes not in (None, "detect", "whole")
    if has_file and videos:
        raise UserError(f"A file of boxes is for photos, and {videos[0]} is a video. Pass --boxes detect or whole.")
    given = read_photo_boxes(Path(options.boxes), photos) if has_file else None
    check_folder(out)
    _check_any_readable([*photos, *videos])
    model = load_pose_model(options)
    model.prepare(options.boxes, bool(photos), bool(videos))  # a failed download stops it before anything is written
    make_folder(out)

    drawings = drawing_paths(photos, out, PHOTO_ENDING) + drawing_paths([v.path for v in videos], out, VIDEO_ENDING)
    with deferred_signals() as signals, open_pose_files(out, model.skeleton, bool(videos)) as files:
        failed: list[object] = [*write_photos(photos, drawings, given, model, options, files, signals)]
        summaries = [f"Found {amount(files.people, 'pose')} in {amount(files.records, 'photo')}."] * bool(files.records)
        for video, drawing in zip(videos, drawings[len(photos) :], strict=True):
            try:
                summaries += _write_video(
                    video, None if options.no_drawings else drawing, model, options, files, signals
                )
            except UserError as error:
                if len(drawings) == 1 and not files.records:
                    raise
                log.warning(str(error))
                failed.append(video)
        if not files.records:  # empty tables would replace an earlier run's
            raise Interrupted(signals[0]) if signals else UserError("Nothing could be read, so nothing was written.")

    drawn = [] if options.no_drawings else [path for path in drawings if path.exists()]
    for summary in summaries:
        print(summary)
    print("Wrote", ", ".join(map(str, [out / JSON_FILE, out / CSV_FILE, *(["the drawings"] if drawn[1:] else drawn)])))
    if signals:
        raise Interrupted(signals[0])
    if failed and videos:
        raise UserError(f"Could not finish {first_few(failed)}.")
    if failed:
        raise UserError(
            f"{len(failed)} of {len(photos)} photos could not be read and are left out: {first_few(failed)}."
        )


def _write_video(
    source: VideoSource,
    drawing: Path | None,
    model: PoseModel,
    options: Namespace,
    files: PoseFiles,
    signals: list[int],
) -> list[str]:
    """Its summary, unless a signal came before it had opened."""
    # Imported here, as photos need neither PyAV nor SciPy.
    from kbof_jax.cli.predict_video import write_tracked
    from kbof_jax.media.video_reader import Video

    def should_stop() -> bool:
        return bool(signals)

    opening = (Video(own) for own in [source])  # on a thread, as a stream may take long to answer
    if not (video := next((video for video, _ in read_ahead(opening, 1, should_stop)), None)):
        return []
    if video.is_live:
        log.info(f"Reading {source}. Press Ctrl-C to stop and keep the results.")
    frames = video.frames(should_stop)
    tracked = model.track_frames(frames, options.boxes, not options.no_smoothing, options.flip_test)
    return [write_tracked(video, tracked, model.skeleton, files, drawing)]


def _check_any_readable(sources: list[Path | VideoSource]) -> None:
    """With nothing to read, say so before a model loads."""
    errors = []
    for source in sources:
        try:
            if isinstance(source, Path):
                check_photo(source)
            elif source.kind != "stream":  # a sender may serve only one connection
                from kbof_jax.media.video_reader import Video

                Video(source).close()
            return
        except UserError as error:
            errors.append(error)
    others = f" Nor can the others be read: {first_few(sources[1:])}." if sources[1:] else ""
    raise UserError(f"{errors[0]}{others}")
