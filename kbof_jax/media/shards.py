"""Random access to the image files inside TFDS's ArrayRecord shards, without TensorFlow."""

from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from kbof_jax.core.errors import UserError

IMAGE_FEATURE = "image"

_OPEN_SHARDS = 512


class Record(NamedTuple):
    shard: Path
    number: int


def check_shard_library() -> None:
    if find_spec("array_record") is None:
        raise UserError("Prepared data needs array-record, which TFDS installs only on Linux. Use the labels directly.")


def read_record(record: Record) -> bytes:
    from tensorflow_datasets.proto import tf_example_pb2

    reader, lock = _open(record.shard)
    try:
        with lock:
            (content,) = reader.read([record.number])
    except (RuntimeError, IndexError) as error:
        raise UserError(f"{record.shard} is damaged. Copy it again, or prepare the data again.") from error
    return tf_example_pb2.Example.FromString(content).features.feature[IMAGE_FEATURE].bytes_list.value[0]


@lru_cache(_OPEN_SHARDS)
def _open(shard: Path) -> tuple[Any, Lock]:
    check_shard_library()
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(str(shard), "readahead_buffer_size:0"), Lock()
