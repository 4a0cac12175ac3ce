"""The tf.data input engine. It decodes only the part of a JPEG that the crop needs."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import tensorflow as tf

from kbof_jax.core.crop import Size, grid_to_image
from kbof_jax.core.process import core_count
from kbof_jax.media.crops import CropRequest, Crops, warp
from kbof_jax.media.images import Picture, Pixels, read_encoded, read_picture

_MARGIN = 4  # a partly decoded JPEG differs in its outer 2 pixels, and bilinear sampling reads one more
_BATCHES_AHEAD = 4
_SIGNATURE = (
    tf.TensorSpec([None], tf.string),  # the path, or nothing for a picture that is no file of its own
    tf.TensorSpec([None], tf.int64),  # its key, by which Python finds it
    tf.TensorSpec([None], tf.bool),  # whether TensorFlow's decoder takes it
    tf.TensorSpec([None, 4], tf.int32),  # the part to decode: top, left, height, width
    tf.TensorSpec([None, 2, 3], tf.float64),  # from the crop to that part
)


def cut_crops(requests: Iterable[CropRequest], size: Size, batch_size: int) -> Generator[Crops]:
    with suppress(RuntimeError):  # the caller has already set TensorFlow up
        tf.config.set_visible_devices([], "GPU")

    pending: deque[CropRequest] = deque()
    known: dict[int, Picture] = {}
    checked: dict[int, int] = {}

    def describe() -> Iterator[tuple[np.ndarray, ...]]:
        for request in requests:
            pending.append(request)
            known.update((id(picture), picture) for picture in request.pictures)
            yield _describe(request, size)

    def read_part(key: np.int64, part: np.ndarray) -> Pixels:
        """Every other kind of file goes through prediction's reader, so that the two cannot disagree."""
        top, left, height, width = part
        return np.ascontiguousarray(read_picture(known[int(key)])[top : top + height, left : left + width])

    def read_jpeg(path: tf.Tensor, key: tf.Tensor, part: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        content = tf.cond(
            path != "",
            lambda: tf.io.read_file(path),
            lambda: tf.numpy_function(lambda key: read_encoded(known[int(key)]), [key], tf.string),
        )
        pixels = tf.io.decode_and_crop_jpeg(tf.reshape(content, []), part, channels=3, dct_method="INTEGER_ACCURATE")
        return pixels, tf.bitcast(tf.fingerprint(tf.reshape(content, [1]))[0], tf.int64)

    def cut(path: tf.Tensor, key: tf.Tensor, is_jpeg: tf.Tensor, part: tf.Tensor, transform: tf.Tensor) -> tuple:
        pixels, fingerprint = tf.cond(
            is_jpeg,
            lambda: read_jpeg(path, key, part),
            lambda: (tf.numpy_function(read_part, [key, part], tf.uint8), tf.constant(0, tf.int64)),
        )
        # TensorFlow's own warp would take longer than decoding does.
        crop = tf.numpy_function(partial(warp, size=size), [pixels, transform], tf.uint8, stateful=False)
        return tf.ensure_shape(crop, [*size, 3]), key, fingerprint

    def check_files(keys: np.ndarray, fingerprints: np.ndarray) -> None:
        """TensorFlow has no SHA-256, so a file is checked in Python once, and again if its fingerprint changes."""
        for key, fingerprint in zip(keys.tolist(), fingerprints.tolist(), strict=True):
            if known[key].is_plain_jpeg and not known[key].stored and checked.get(key) != fingerprint:
                read_encoded(known[key])  # raises if the file has changed
                checked[key] = fingerprint

    def check(crops: tf.Tensor, keys: tf.Tensor, fingerprints: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.numpy_function(check_files, [keys, fingerprints], [])]):
            return tf.identity(crops)

    dataset = (
        tf.data.Dataset.from_generator(describe, output_signature=_SIGNATURE)
        .unbatch()
        .map(tf.autograph.experimental.do_not_convert(cut), num_parallel_calls=core_count())
        .batch(batch_size)
        .map(tf.autograph.experimental.do_not_convert(check), num_parallel_calls=_BATCHES_AHEAD)
        .prefetch(_BATCHES_AHEAD)
    )
    try:
        for crops in dataset.as_numpy_iterator():
            pending.popleft()
            yield crops
    except tf.errors.OpError:  # TensorFlow does not say which file it failed on
        for picture in pending[0].pictures if pending else ():
            read_picture(picture)
        raise


def _describe(request: CropRequest, size: Size) -> tuple[np.ndarray, ...]:
    pictures, windows = request
    sizes = np.array([(picture.width, picture.height) for picture in pictures])
    reach = np.abs(windows[:, :, :2]).sum(axis=2) / 2 + _MARGIN
    start = np.clip(np.floor(windows[:, :, 2] - reach), 0, sizes - 1)
    end = np.clip(np.ceil(windows[:, :, 2] + reach), start + 1, sizes)
    matrices = grid_to_image(windows, size)
    matrices[:, :, 2] -= start
    return (
        np.array([b"" if picture.stored else bytes(picture.path) for picture in pictures], object),
        np.array([id(picture) for picture in pictures], np.int64),
        np.array([picture.is_plain_jpeg for picture in pictures]),
        np.concatenate([start[:, ::-1], (end - start)[:, ::-1]], axis=1).astype(np.int32),
        matrices,
    )
