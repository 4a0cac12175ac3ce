import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from kbof_jax.core.crop import box_windows, grid_to_image
from kbof_jax.core.errors import UserError
from kbof_jax.media.crops import warp, warp_smoothly
from kbof_jax.media.photos import as_pixels, list_photos, read_photo
from tests.helpers import astronaut

RGB = astronaut()[:200, 100:400]
PHOTO = Image.fromarray(RGB)
GREY, PALETTE = PHOTO.convert("L"), PHOTO.quantize()
KINDS = {
    "grey.png": (GREY.save, GREY),
    "grey-alpha.png": (GREY.convert("LA").save, GREY),
    "grey16.png": (Image.fromarray(np.array(GREY, np.uint16) * 257).save, GREY),
    "palette.png": (PALETTE.save, PALETTE),
    "palette.gif": (PALETTE.save, PALETTE),
    "rgba.png": (PHOTO.convert("RGBA").save, PHOTO),
    "cmyk.tif": (PHOTO.convert("CMYK").save, PHOTO),
    "cmyk.jpg": (lambda path: PHOTO.convert("CMYK").save(path, quality=100), PHOTO),
    "16.png": (lambda path: cv2.imwrite(path, RGB[..., ::-1].astype(np.uint16) * 257), PHOTO),
    "16.tif": (lambda path: cv2.imwrite(path, RGB[..., ::-1].astype(np.uint16) * 257), PHOTO),
    "photo.webp": (lambda path: PHOTO.save(path, lossless=True), PHOTO),
    "a png é.JPG": (lambda path: PHOTO.save(path, "PNG"), PHOTO),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_file_gives_the_pixels_of_the_rgb_picture(tmp_path, name):
    save, truth = KINDS[name]
    save(tmp_path / name)
    (path,) = list_photos(tmp_path)
    np.testing.assert_allclose(read_photo(path).astype(int), truth.convert("RGB"), atol=4 * (name == "cmyk.jpg"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_photos_are_turned_upright(tmp_path, suffix):
    stored = [RGB, RGB[:, ::-1], RGB[::-1, ::-1], RGB[::-1]]
    stored += [RGB.swapaxes(0, 1), np.rot90(RGB), RGB[::-1, ::-1].swapaxes(0, 1), np.rot90(RGB, -1)]
    for orientation, pixels in enumerate(stored, start=1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(pixels).save(tmp_path / f"photo.{suffix}", exif=exif)
        assert np.abs(read_photo(tmp_path / f"photo.{suffix}").astype(int) - RGB).mean() < 5


def test_an_image_over_the_limit_is_refused_from_its_header(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16_000, 16_000, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(UserError, match=r"huge\.png is over the limit of 250 megapixels"):
        read_photo(tmp_path / "huge.png")


def test_arrays():
    for array in (np.array(GREY), np.array(GREY)[..., None], np.array(GREY.convert("RGBA"))):
        np.testing.assert_array_equal(as_pixels(array), GREY.convert("RGB"))
    for array in (RGB / 255, RGB[None], RGB.transpose(2, 0, 1), RGB[:0]):
        with pytest.raises(UserError, match="RGB uint8"):
            as_pixels(array)


def test_smooth_crops_keep_the_geometry():
    y, x = np.mgrid[:1500, :2000]
    ramps = np.stack([x / 8, y / 6, 0 * x + 9], axis=-1).round().astype(np.uint8)
    random = np.random.default_rng(0)
    boxes = np.column_stack([random.uniform(300, 600, (30, 2)), random.uniform(5, 500, (30, 2))])
    for matrix in grid_to_image(box_windows(boxes, (32, 24)), (32, 24)):
        difference = warp_smoothly(ramps, matrix, (32, 24)).astype(int) - warp(ramps, matrix, (32, 24))
        assert np.abs(difference).max() <= 1 and abs(difference.mean()) < 0.2


def test_smooth_crops_average_noise_and_take_panoramas():
    noise = np.random.default_rng(0).integers(0, 256, (700, 40_000, 3), np.uint8)
    boxes = np.array([[39_000, 100, 300, 500], [39_000, 100, 30, 40], [-900, 0, 50, 50.0]])
    large, small, outside = (
        warp_smoothly(noise, m, (32, 24)) for m in grid_to_image(box_windows(boxes, (32, 24)), (32, 24))
    )
    assert large.std() < 10 and small.std() > 40 and not outside.any()
