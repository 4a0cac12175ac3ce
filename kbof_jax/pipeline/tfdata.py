"""The tf.data input engine. It decodes only the part of a JPEG that the crop needs."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import tensorflow as tf

from kbof_jax.core.crop import Size, grid_to_image
from kbof_jax.core.errors import UserError
from kbof_jax.media.crops import CropRequest, Crops
from kbof_jax.media.images import Picture, Pixels, inspect_images, read_picture

_MARGIN = 4  # a partly decoded JPEG differs in its outer 2 pixels, and bilinear sampling reads one more
_BATCHES_AHEAD = 4
_SIGNATURE = (
    tf.TensorSpec([None], tf.string),  # path
    tf.TensorSpec([None], tf.bool),  # whether TensorFlow's decoder takes it
    tf.TensorSpec([None], tf.bool),  # whether to apply EXIF rotation
    tf.TensorSpec([None, 4], tf.int32),  # the part to decode: top, left, height, width
    tf.TensorSpec([None, 8], tf.float32),  # from the crop to that part
)


def cut_crops(requests: Iterable[CropRequest], size: Size, batch_size: int) -> Generator[Crops, None, None]:
    with suppress(RuntimeError):  # the caller has already set TensorFlow up
        tf.config.set_visible_devices([], "GPU")

    pending: deque[CropRequest] = deque()

    def describe() -> Iterator[tuple[np.ndarray, ...]]:
        for request in requests:
            pending.append(request)
            yield _describe(request, size)

    def cut(path: tf.Tensor, is_jpeg: tf.Tensor, exif: tf.Tensor, part: tf.Tensor, transform: tf.Tensor) -> tf.Tensor:
        pixels = tf.cond(
            is_jpeg,
            lambda: tf.io.decode_and_crop_jpeg(tf.io.read_file(path), part, channels=3, dct_method="INTEGER_ACCURATE"),
            lambda: tf.numpy_function(_read_part, [path, exif, part], tf.uint8),
        )
        crop = tf.raw_ops.ImageProjectiveTransformV3(
            images=tf.cast(tf.ensure_shape(pixels, [None, None, 3]), tf.float32)[None],  # uint8 would be truncated
            transforms=transform[None],
            output_shape=size,
            fill_value=0.0,
            interpolation="BILINEAR",
        )
        return tf.cast(crop[0] + 0.5, tf.uint8)

    dataset = (
        tf.data.Dataset.from_generator(describe, output_signature=_SIGNATURE)
        .unbatch()
        .map(tf.autograph.experimental.do_not_convert(cut), num_parallel_calls=os.cpu_count())
        .batch(batch_size)
        .prefetch(_BATCHES_AHEAD)
    )
    try:
        for crops in dataset.as_numpy_iterator():
            pending.popleft()
            yield crops
    except tf.errors.OpError as error:  # TensorFlow does not say which file it failed on
        paths = [picture.path for request in list(pending) for picture in request.pictures]
        for path, header in zip(paths, inspect_images(paths), strict=True):
            if isinstance(header, str):
                raise UserError(f"{path} is now {header}. Restore it, and run again to resume.") from error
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
        np.array([bytes(picture.path) for picture in pictures], object),
        np.array([picture.is_jpeg and not picture.apply_exif for picture in pictures]),
        np.array([picture.apply_exif for picture in pictures]),
        np.concatenate([start[:, ::-1], (end - start)[:, ::-1]], axis=1).astype(np.int32),
        np.pad(matrices.reshape(-1, 6), ((0, 0), (0, 2))).astype(np.float32),
    )


def _read_part(path: bytes, apply_exif: np.bool_, part: np.ndarray) -> Pixels:
    """Every other kind of file goes through prediction's reader, so that the two cannot disagree."""
    top, left, height, width = part
    pixels = read_picture(Picture(Path(os.fsdecode(path)), 0, 0, bool(apply_exif)))
    return np.ascontiguousarray(pixels[top : top + height, left : left + width])
