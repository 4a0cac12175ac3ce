"""A check's report: what training would see."""

from collections.abc import Mapping
from pathlib import Path

from kbof_jax.datasets.records import HIDDEN, UNLABELLED, Dataset
from kbof_jax.media.images import Pixels, encode_image
from kbof_jax.reports.charts import bars
from kbof_jax.reports.page import facts, notes, picture, section, write_page

_PICTURES = {
    "labels.png": ("Labels", "Evenly spaced pictures. Each subject's own left should be orange, and its right blue."),
    "skeleton.png": ("Skeleton", "The most fully labelled subject, with its joints numbered as above."),
    "crops.png": ("Examples", "The run's first, with their target heatmaps and fields. What is masked is darkened."),
}


def write_check_report(
    folder: Path, training: Dataset, said: list[tuple[str, str]], pictures: Mapping[str, Pixels]
) -> Path | None:
    """`said` holds the title and the text of each line that the command printed."""
    flags, joints = training.subjects.flags, training.skeleton.joints
    warnings = notes([text for title, text in said if title == "Note"])
    sections = [section("Data", "Training can go ahead.", facts(line for line in said if line[0] != "Note"), warnings)]
    labelled = dict(zip(joints, (flags > UNLABELLED).sum(axis=0).tolist(), strict=True))
    sections.append(
        section("Labels per joint", "In the training split. A rare one is learned badly.", bars(labelled, ","))
    )
    kinds = {"visible": int((flags > HIDDEN).sum()), "hidden": int((flags == HIDDEN).sum())}
    sections.append(section("Hidden against visible joints", "Both kinds are trained on.", bars(kinds, ",")))
    for name, pixels in pictures.items():
        sections.append(section(*_PICTURES[name], picture(encode_image(pixels, ".jpg"), name)))
    return write_page(folder, f"Check of {training.name}", sections)
