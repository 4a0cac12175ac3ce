"""Recognising how a data set is laid out, and finding its splits."""

from dataclasses import replace
from functools import partial

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.datasets.readers.json_files import find_json_splits
from kbof_jax.datasets.readers.prepared import find_prepared_splits
from kbof_jax.datasets.readers.yolo_files import YAML_SUFFIXES, find_yolo_splits
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.skeletons.file import apply_skeleton_file
from kbof_jax.datasets.skeletons.stated import check_names
from kbof_jax.datasets.source import STANDARD_SPLITS, TRAIN, Source, Splits


def find_splits(source: Source) -> Splits:
    """Each split, still unread, with the skeleton that the user's file gives it."""
    data, suffix = source.data, source.data.suffix.lower()
    if data.is_file() and suffix in (".zip", ".xml", ".txt", ".csv", ".mat"):
        advice = "Unpack it, and give its folder." if suffix == ".zip" else "Give the data set's folder."
        raise UserError(f"{data} is neither COCO's or MPII's JSON nor YOLO's YAML. {advice}")
    splits = find_prepared_splits(source) or find_yolo_splits(source)
    if not splits and not (data.is_file() and suffix in YAML_SUFFIXES):
        splits = find_json_splits(source)
    if not splits:
        inside = list(data.glob("[!._]*")) if data.is_dir() else []
        if len(inside) == 1 and inside[0].is_dir() and inside[0].name != "images":  # as unpacking an archive leaves
            return find_splits(replace(source, data=inside[0]))
        raise _no_labels(source)
    if TRAIN not in splits and len(others := splits.keys() - STANDARD_SPLITS) == 1:  # such as CVAT's "default"
        splits[TRAIN] = splits.pop(*others)
    first_read: list[tuple[str, tuple[str, ...]]] = []

    def read(split: str) -> Dataset:
        dataset, file = splits[split](), source.skeleton_file()
        first_read.append((dataset.name, dataset.skeleton.joints))
        if dataset.skeleton.joints != first_read[0][1]:
            raise UserError(
                f"{first_read[0][0]} and {dataset.name} differ in their joints, or in the order of them. "
                "Export both from one project."
            )
        skeleton = apply_skeleton_file(dataset.skeleton, file) if file else dataset.skeleton
        check_names(skeleton.joints, dataset.name)
        return replace(dataset, skeleton=skeleton)

    return {split: partial(read, split) for split in splits}


def _no_labels(source: Source) -> UserError:
    data = source.data
    if data.is_file() or any(data.glob("labels")) or any(data.glob("*/labels")):
        return UserError(
            f"{data} looks like YOLO data, but has no YAML file with a kpt_shape. Export it as YOLO pose, or write a "
            "data.yaml with lines such as 'kpt_shape: [17, 3]' and 'train: images'."
        )
    found = first_few(sorted(child.name for child in data.iterdir()), 6) or "nothing"
    return UserError(
        f"{data} holds no labels that can be read (found: {found}). Give a folder or file of COCO keypoints, YOLO pose "
        "or MPII labels, or a folder from `kbof prepare`."
    )
