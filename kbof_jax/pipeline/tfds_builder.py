"""The TFDS builder, and the folder that `kbof prepare` makes with it."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tqdm import tqdm

from kbof_jax.datasets.readers.prepared import FORMAT_VERSION, Shard, file_names, write_index
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.skeletons.file import skeleton_facts
from kbof_jax.media.images import Picture, encode_image, read_encoded, read_picture
from kbof_jax.media.shards import IMAGE_FEATURE

_PNG_START = b"\x89PNG"
_SHARD_PIXELS = 300 * 10**6  # about 1,000 of COCO's pictures

Examples = Iterator[tuple[int, dict[str, Any]]]


class KbofPoses(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One example for each picture, with all of its annotations, in ArrayRecord shards.

    TFDS's usual builder would sort a whole split in memory to keep its order. This kind holds one shard.
    """

    VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

    def __init__(self, splits: dict[str, Dataset], data_dir: Path) -> None:
        self._splits = splits
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        skeleton, features = next(iter(self._splits.values())).skeleton, tfds.features
        joints = len(skeleton.joints)
        subject = {
            "keypoints": features.Tensor(shape=(joints, 2), dtype=np.float32, doc="x and y in pixels"),
            "flags": features.Tensor(shape=(joints,), dtype=np.int64, doc="0 unlabelled, 1 hidden, 2 visible"),
            "boxes": features.Tensor(shape=(4,), dtype=np.float32, doc="x, y, width and height in pixels"),
            "areas": np.float32,
            "crowds": np.bool_,
            "categories": features.Scalar(np.int64, doc="an index into the metadata's category_ids"),
            "head_sizes": features.Scalar(np.float32, doc="the unit of PCKh, or 0"),
        }
        example = {
            IMAGE_FEATURE: features.Image(),
            "image_id": features.Text(),
            "file_name": features.Text(),
            "subjects": features.Sequence(subject),
        }
        ids = {split: dataset.category_ids for split, dataset in self._splits.items()}
        return tfds.core.DatasetInfo(
            builder=self,
            description="Pictures with 2D poses, written by `kbof prepare`.",
            features=features.FeaturesDict(example),
            metadata=tfds.core.MetadataDict(skeleton=skeleton_facts(skeleton), category_ids=ids),
            disable_shuffling=True,  # record n is picture n
        )

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, list[Callable[[], Examples]]]:
        return {split: _shards(split, dataset) for split, dataset in self._splits.items()}


def prepare(splits: dict[str, Dataset], out: Path) -> None:
    """Write splits whose pictures have been checked. `out`, which is new or empty, appears only once it is whole."""
    # Making a builder would look its name up on Google's servers, and TFDS has no public switch for that.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    os.environ["NO_GCE_CHECK"] = "true"
    tfds.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial", dir=out.parent) as scratch:
        builder = KbofPoses(splits, Path(scratch))
        with redirect_stdout(io.StringIO()):  # it speaks of downloads
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        folder, shards = Path(builder.data_dir), {}
        for split, info in builder.info.splits.items():
            files = zip(info.filenames, info.shard_lengths, strict=True)
            shards[split] = [Shard(name, records, (folder / name).stat().st_size) for name, records in files]
        write_index(folder, splits, shards)
        if out.exists():
            out.rmdir()
        folder.rename(out)


def _shards(split: str, dataset: Dataset) -> list[Callable[[], Examples]]:
    order, names = np.argsort(dataset.labels.pictures, kind="stable"), file_names(dataset)
    rows = np.split(order, np.searchsorted(dataset.labels.pictures[order], np.arange(1, len(names))))

    def examples(numbers: np.ndarray) -> Examples:
        for number in tqdm(numbers.tolist(), f"Writing {split} from picture {numbers[0]}", leave=False, disable=None):
            subjects = {
                key: array.astype(np.float32) if array.dtype == float else array
                for key, array in vars(dataset.labels[rows[number]]).items()
                if key != "pictures"
            }
            named = {"image_id": str(dataset.image_ids[number]), "file_name": names[number]}
            yield number, {IMAGE_FEATURE: _as_stored(dataset.pictures[number]), **named, "subjects": subjects}

    shards = dataset.picture_sizes.prod(axis=1).cumsum() // _SHARD_PIXELS
    return [partial(examples, np.flatnonzero(shards == shard)) for shard in np.unique(shards)]


def _as_stored(picture: Picture) -> bytes:
    """The file itself if TFDS would decode it as it was labelled, and otherwise its pixels as a PNG."""
    content = read_encoded(picture)
    is_plain = not picture.apply_exif and (picture.is_jpeg or content.startswith(_PNG_START))
    return content if is_plain else encode_image(read_picture(picture), ".png")
