import io
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import pyarrow as pa
import pytest
from helpers import encode_image, needs_tensorflow, whole
from records import tfrecord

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


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(kind, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(GRID, kind, exif=exif)
    expected = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))))
    assert expected.shape[0] == (100 if orientation < 5 else 200)
    np.testing.assert_allclose(pixels([data])[0].astype(int), expected, atol=1)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        *[("CMYK", "JPEG"), ("L", "JPEG"), ("RGB", "BMP"), ("P", "GIF"), ("RGBA", "WEBP")],
        *[("RGBA", "TIFF"), ("RGB", "PPM")],
    ],
)
def test_every_mode_gives_the_channels_asked_for(mode, kind, channels):
    buffer = io.BytesIO()
    image = PIL.Image.fromarray(RNG.integers(0, 256, (9, 7, 4), "uint8"))
    image.convert("RGB" if mode == "CMYK" else mode).convert(mode).save(buffer, kind)
    expected = (
        PIL.Image.open(buffer).convert("RGBA").convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
    )
    (found,) = pixels([buffer.getvalue()], kd.Image(channels=channels))
    np.testing.assert_allclose(found.astype(int), np.atleast_3d(expected), atol=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_keep_their_upper_eight(kind):
    values = RNG.integers(0, 2**16, (5, 6), "uint16")
    np.testing.assert_array_equal(pixels([encode_image(values, kind)])[0, ..., 0], values >> 8)


@pytest.mark.parametrize("images", [GRID[None], [encode_image(GRID)]], ids=["array", "PNG"])
def test_resize_and_centre_crop(images):
    (stretched,) = pixels(images, kd.Image((50, 100)))
    np.testing.assert_allclose(stretched, GRID.reshape(50, 2, 100, 2, 3).mean((1, 3)), atol=0.51)
    for crop in ("center", "random"):
        (found,) = pixels(images, kd.Image(100, crop=crop, center_share=1))
        np.testing.assert_array_equal(found, GRID[:, 50:150])
    (wide,) = pixels(images, kd.Image((25, 100), crop="center", center_share=0.5))
    np.testing.assert_array_equal(wide, GRID[38:63, 50:150])


@pytest.mark.parametrize(
    ("shape", "window"), [((480, 640), (30, 110, 420)), ((32, 32), (2, 2, 28))]
)
def test_the_centre_crop_is_model_gardens_at_224_px_and_scales_with_the_image(shape, window):
    image, (top, left, side) = RNG.integers(0, 256, (*shape, 3), "uint8"), window
    (found,) = pixels(image[None], kd.Image(side, crop="center"))
    np.testing.assert_array_equal(found, image[top : top + side, left : left + side])


def random_windows(count, epoch=0, **options):
    """Top, left, height and width. Enlarged, a window's corner pixels stay as they are."""
    field = kd.Image(200, crop="random", **options)
    data = kd.from_dict(
        {"image": np.broadcast_to(GRID, (count, *GRID.shape))}, fields={"image": field}
    )
    batches = data.batches(100, True, epoch)
    corners = np.concatenate([batch[:, [0, -1], [0, -1], :2] for batch in batches]).astype(int)
    return np.column_stack([corners[:, 0], corners[:, 1] - corners[:, 0] + 1])


def test_random_crops_differ_by_row_and_epoch_and_keep_their_limits():
    first, again, second = (random_windows(300, epoch) for epoch in (0, 0, 1))
    assert np.array_equal(first, again)
    assert len({*map(tuple, first), *map(tuple, second)}) > 590
    _, _, height, width = random_windows(300, min_area=0.3, aspect=(1, 1.5)).T
    assert 0.295 < (height * width).min() / 20_000 < 0.33
    assert 0.99 < (width / height).min() < 1.03
    assert 1.47 < (width / height).max() < 1.51
    assert (random_windows(3, min_area=0.9) == [0, 0, 100, 200]).all()  # No window fits.


@needs_tensorflow
def test_random_crops_are_spread_like_model_gardens():
    import tensorflow as tf

    def draw(_):
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            [100, 200, 3], [[[0.0, 0, 1, 1]]], 1, 0.1, [0.75, 1.33], [0.05, 1.0], 100
        )
        return tf.concat([begin[:2], size[:2]], 0)

    (theirs,) = tf.data.Dataset.range(4000).map(draw).batch(4000).as_numpy_iterator()
    ours, shares = random_windows(4000), [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(np.quantile(ours, shares, 0), np.quantile(theirs, shares, 0), atol=4)


@needs_tensorflow
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resizing_is_tensorflows(antialias, channels):
    import tensorflow as tf

    images = RNG.integers(0, 256, (2, 61, 83, channels), "uint8")
    expected = tf.image.resize(images, (17, 100), antialias=antialias)
    np.testing.assert_allclose(
        pixels(images, kd.Image((17, 100), antialias=antialias)), expected, atol=1.01
    )


@pytest.mark.parametrize("crop", [None, "center", "random"])
def test_a_large_jpeg_is_decoded_smaller_but_shows_the_same(crop):
    large = np.asarray(PIL.Image.fromarray(GRID).resize((2003, 1001), PIL.Image.BILINEAR)).copy()
    large[::2, :, 2] = 255  # Stripes, which only a smaller decoding averages.
    found = []
    for reduced in (True, False):
        fields = {"image": kd.Image(32, crop=crop, reduced_decoding=reduced)}
        data = kd.from_dict(
            {"image": [encode_image(large, "JPEG", subsampling=0, quality=95)] * 8}, fields=fields
        )
        found.append(next(data.batches(shuffle=True)).astype(int))
    np.testing.assert_allclose(found[0][..., :2], found[1][..., :2], atol=10)
    assert np.abs(found[0][..., :2] - found[1][..., :2]).mean() < 2
    assert found[0][..., 2].std() < 5 < 30 < found[1][..., 2].std()


def test_arrays_of_different_sizes():
    found = pixels([GRID, GRID[:50, :60]], kd.Image(10))
    np.testing.assert_array_equal(found[1], pixels(GRID[None, :50, :60], kd.Image(10))[0])


@pytest.mark.parametrize("crop", [None, "random"])
def test_decoded_images_are_kept_if_they_fit_and_give_the_same_pixels(tmp_path, crop):
    paths = [tmp_path / f"{i}.jpg" for i in range(40)]
    for path in paths:
        path.write_bytes(encode_image(RNG.integers(0, 256, (300, 200, 3), "uint8"), "JPEG"))
    kept, tight, never = (
        kd.from_dict({"image": paths}, fields={"image": kd.Image(24, crop=crop, cache_mb=mb)})
        for mb in (10, 0.05, 0)
    )
    expected = [list(never.batches(7, True, epoch)) for epoch in (0, 1)]
    for data in (kept, tight):
        np.testing.assert_equal(list(data.batches(7, True, 0)), expected[0])
    for path in paths:
        path.unlink()
    np.testing.assert_equal(list(kept.batches(7, True, 1)), expected[1])
    for data in (tight, never):
        with pytest.raises(kd.DataError, match="no such file"):
            list(data.batches(7, True, 1))


def test_padding_in_a_jpeg_is_harmless():
    jpeg = encode_image(GRID, "JPEG")
    padded = jpeg.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    found = pixels([jpeg, padded, jpeg[:-2] + bytes(40) + jpeg[-2:], jpeg + b"trailer"])
    assert (found == found[0]).all()


NOISE = encode_image(RNG.integers(0, 256, (64, 64, 3), "uint8"), "JPEG")
_buffer = io.BytesIO()
PIL.Image.open(io.BytesIO(NOISE)).convert("CMYK").save(_buffer, "JPEG")
CMYK = _buffer.getvalue()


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
        (NOISE[:1500] + NOISE[2000:], kd.Image(8), "damaged"),
        (encode_image(GRID)[:200], kd.Image(8), "cut short"),
        (encode_image(np.zeros((4, 4), "float32"), "TIFF"), kd.Image(8), "32 bits"),
        (CMYK[:1500] + CMYK[2500:], kd.Image(8), "damaged"),
        (b"plain text", kd.Image(8), "not an image"),
        (b"", kd.Image(8), "not an image"),
        (None, kd.Image(8), "missing"),
        (huge_png(), kd.Image(8), "more than"),
    ],
    ids=range(10),
)
def test_a_bad_image_is_named(second, field, message):
    with pytest.raises(kd.DataError, match=f"row 1, column 'image'.*{message}"):
        pixels([encode_image(GRID), second], field)


def test_broken_images_can_be_skipped():
    images = [NOISE, NOISE[:900], None, b"text", NOISE]
    with pytest.warns(UserWarning, match="skipped 3 bad rows of 5"):
        data = kd.from_dict({"image": images, "y": range(5)}, label="y", skip_bad_rows=True)
    assert whole(data)[1].tolist() == [0, 4]


def test_a_few_paths_are_images_and_can_be_skipped(write):
    paths = [write(NOISE, "a.jpg"), write(b"", "b.jpg")] * 2
    with pytest.warns(UserWarning, match="skipped 2 bad rows of 4"):
        assert whole(kd.from_dict({"image": paths}, skip_bad_rows=True)).shape == (2, 64, 64, 3)
    with pytest.raises(kd.DataError, match="every row is bad"):
        kd.from_dict({"image": paths[1:2]}, skip_bad_rows=True)


def test_an_image_column_of_hugging_face():
    table = pa.table({"image": [{"bytes": NOISE, "path": None}] * 2})
    with pytest.warns(UserWarning, match="'image/path'"):
        assert whole(kd.from_dict(table, fields={"image": kd.Image(8)})).shape == (2, 8, 8, 3)
