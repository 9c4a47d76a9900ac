import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from helpers import encode_image, tfrecord, whole

import keras_dataio as kd

RNG = np.random.default_rng(0)
# Each pixel holds its own row and column.
GRID = np.stack([*np.mgrid[:100, :200], np.zeros((100, 200))], -1).astype("uint8")


def pixels(images, field=None):
    return whole(kd.from_dict({"image": images}, fields={"image": field} if field else None))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("shape", [(9, 7, 3), (9, 7)])
def test_records_decode_as_pillow_does(write, kind, shape):
    encoded = [encode_image(RNG.integers(0, 256, shape, "uint8"), kind) for _ in range(5)]
    x = whole(kd.from_tfrecords(write(tfrecord([{"image/encoded": data} for data in encoded]))))
    expected = np.stack([np.atleast_3d(PIL.Image.open(io.BytesIO(data))) for data in encoded])
    assert (x.dtype, x.shape) == ("uint8", expected.shape)
    np.testing.assert_allclose(x.astype(int), expected, atol=1)


def test_a_size_gives_three_channels_unless_one_is_asked_for():
    grey = [encode_image(np.full((4, 4), 9, "uint8"))]
    assert pixels(grey, kd.Image(2)).tolist() == np.full((1, 2, 2, 3), 9).tolist()
    assert pixels(grey, kd.Image((2, 3), channels=1)).shape == (1, 2, 3, 1)


def test_exif_orientation_is_applied():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    (image,) = pixels([encode_image(GRID, "JPEG", exif=exif, quality=98)])
    np.testing.assert_allclose(image.astype(int), np.rot90(GRID, -1), atol=4)


@pytest.mark.parametrize("images", [GRID[None], [encode_image(GRID)]], ids=["array", "PNG"])
def test_resize_and_centre_crop(images):
    (stretched,) = pixels(images, kd.Image((50, 100)))
    np.testing.assert_allclose(stretched, GRID.reshape(50, 2, 100, 2, 3).mean((1, 3)), atol=0.51)
    for crop in ("center", "random"):
        np.testing.assert_array_equal(pixels(images, kd.Image(100, crop=crop))[0], GRID[:, 50:150])


def test_random_crops_differ_by_row_and_epoch_and_cover_the_image():
    field = kd.Image(50, crop="random", min_area=0.25)
    data = kd.from_dict({"image": np.repeat(GRID[None], 200, 0)}, fields={"image": field})
    first, again, second = (next(data.batches(200, True, e)).astype(int) for e in (0, 0, 1))
    assert np.array_equal(first, again)
    corners = [{(*image[0, 0], *image[-1, -1]) for image in batch} for batch in (first, second)]
    assert len(corners[0]) > 190
    assert len(corners[0] & corners[1]) < 10
    sides = first[:, -1, -1, :2] - first[:, 0, 0, :2]
    assert np.abs(sides[:, 0] - sides[:, 1]).max() <= 1
    assert 48 <= sides.min() < 55
    assert 95 < sides.max() < 100
    assert first[..., 1].min() < 5
    assert first[..., 1].max() > 195


def huge_png():
    png = bytearray(encode_image(GRID))
    png[16:24] = struct.pack(">II", 50_000, 50_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


@pytest.mark.parametrize(
    ("second", "field", "message"),
    [
        (encode_image(GRID[:50]), None, r"50x200, but others are 100x200.*kd\.Image\(224\)"),
        (encode_image(GRID, "JPEG")[:900], kd.Image(8), "cut short"),
        (b"plain text", kd.Image(8), "not an image"),
        (b"", kd.Image(8), "not an image"),
        (None, kd.Image(8), "missing"),
        (huge_png(), kd.Image(8), "more than"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_named(second, field, message):
    with pytest.raises(kd.DataError, match=f"row 1, column 'image'.*{message}"):
        pixels([encode_image(GRID), second], field)
