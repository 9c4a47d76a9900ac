"""Masks and boxes follow the crop that the host makes of their image."""

import io
from pathlib import Path

import keras
import numpy as np
import PIL.Image
import pytest
from helpers import compiled, encode_image, whole
from records import tfrecord

import keras_dataio as kd

# Each channel of the image is white inside one box: top, left, bottom, right.
BOXES = np.array([[10, 20, 50, 70], [60, 100, 78, 158], [0, 0, 8, 8]])
IMAGE, MASK = np.zeros((80, 160, 3), "uint8"), np.zeros((80, 160), "uint8")
for number, (top, left, bottom, right) in enumerate(BOXES):
    IMAGE[top:bottom, left:right, number], MASK[top:bottom, left:right] = 255, number + 1


def palette_png(indices):
    image, buffer = PIL.Image.fromarray(indices), io.BytesIO()
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    image.save(buffer, "PNG")
    return buffer.getvalue()


def passes(data):
    return [whole(data), *(next(data.batches(data.num_rows, True, epoch)) for epoch in (0, 1))]


@pytest.mark.parametrize("crop", [None, "center", "random"])
@pytest.mark.parametrize("form", ["array", "grey", "palette", "path", "colours"])
def test_masks_follow(crop, form, write):
    images, fields = [encode_image(IMAGE)] * 20, {"image": kd.Image((40, 56), crop=crop)}
    mask = {"array": MASK, "grey": encode_image(MASK), "palette": palette_png(MASK)}.get(form)
    if form == "path":
        mask = write(encode_image(MASK), "mask.png")
    if form == "colours":
        colours = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)]
        mask, fields["mask"] = encode_image(IMAGE), kd.Mask(values=colours)
    data = kd.from_dict({"image": images, "mask": [mask] * 20}, label="mask", fields=fields)
    for x, y in passes(data):
        assert (y.shape, y.dtype) == ((20, 40, 56), "uint8")
        assert len(np.unique(y)) > 2
        for number in range(3):  # Only a blended edge may go either way.
            assert (y[x[..., number] > 200] == number + 1).all()
            assert (y[x[..., number] < 55] != number + 1).all()


def in_format(edges, name, size):
    top, left, bottom, right = (edges / (np.tile(size, 2) if "rel" in name else 1)).T
    y, x, height, width = (top + bottom) / 2, (left + right) / 2, bottom - top, right - left
    return np.stack(
        {
            "xyxy": [left, top, right, bottom],
            "yxyx": [top, left, bottom, right],
            "xywh": [left, top, width, height],
            "center_xywh": [x, y, width, height],
            "center_yxhw": [y, x, height, width],
        }[name.removeprefix("rel_")],
        -1,
    )


@pytest.mark.parametrize("name", ["xyxy", "rel_yxyx", "xywh", "rel_center_xywh", "center_yxhw"])
def test_boxes_follow_and_lose_their_class_with_their_pixels(name):
    size = (120, 200)
    columns = {
        "image": encode_image(IMAGE),
        "boxes": in_format(BOXES, name, (80, 160)),
        "classes": ["b", "c", "a"],
    }
    fields = {"image": kd.Image(size, crop="random"), "boxes": kd.Boxes(name, max_boxes=4)}
    data = kd.from_dict(
        {k: [v] * 20 for k, v in columns.items()}, label=["boxes", "classes"], fields=fields
    )
    assert data.class_names == ["a", "b", "c"]
    lost = 0
    for x, y in passes(data):
        assert (y["classes"][:, 3] == -1).all()
        for row, number in np.ndindex(20, 3):
            rows, columns = np.nonzero(x[row, ..., number] > 127)
            if not len(rows):
                lost += 1
                assert (y["classes"][row, number], y["boxes"][row, number].any()) == (-1, False)
                continue
            edges = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])
            expected, tolerance = in_format(edges, name, size), 1.1 / 120 if "rel" in name else 1.1
            np.testing.assert_allclose(y["boxes"][row, number], expected, atol=tolerance)
            assert y["classes"][row, number] == [1, 2, 0][number]
    assert 20 < lost < 140


def detection(count):
    sides = dict(zip(("ymin", "xmin", "ymax", "xmax"), (BOXES / [80, 160, 80, 160]).T, strict=True))
    row = {f"image/object/bbox/{side}": own[:count].tolist() for side, own in sides.items()}
    return row | {
        "image/encoded": encode_image(IMAGE),
        "image/object/class/label": [1, 2, 3][:count],
    }


def test_object_detection_records_train_and_reload(write, tmp_path):
    fields = {
        "image/encoded": kd.Image(16),
        "classes": kd.Label(classes=["x", "y", "z"], numbered_from=1),
    }
    options = {"label": ["boxes", "classes"], "columns": ["image/encoded"], "fields": fields}
    train = kd.from_tfrecords(write(tfrecord([detection(1)] * 2)), **options)
    inputs = train.inputs()
    x = keras.layers.RepeatVector(100)(
        keras.layers.GlobalAveragePooling2D()(train.preprocessor()(inputs))
    )
    outputs = {"boxes": keras.layers.Dense(4)(x), "classes": keras.layers.Dense(3, "softmax")(x)}
    model = kd.AugmentedModel(
        keras.Model(inputs, outputs), [kd.layers.RandomFlip(bounding_box_format="rel_xyxy")]
    )
    compiled(model, {"boxes": "mse", "classes": "sparse_categorical_crossentropy"})
    with pytest.raises(kd.DataError, match="ignore_class=-1"):
        model.fit(train, verbose=0)
    compiled(
        model,
        {"boxes": "mse", "classes": keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)},
    )
    val = write(tfrecord([detection(3), detection(0)]), "val")
    history = model.fit(train, validation_data=kd.from_tfrecords(val), verbose=0).history
    assert np.isfinite([history["loss"], history["val_loss"]]).all()
    model.save(tmp_path / "m.keras")
    _, y = whole(kd.from_tfrecords(val, like=tmp_path / "m.keras"))
    assert y["classes"][:, :4].tolist() == [[0, 1, 2, -1], [-1] * 4]
    np.testing.assert_allclose(
        y["boxes"][0, :3], in_format(BOXES, "rel_xyxy", (80, 160)), atol=1e-6
    )


def test_one_box_a_row_stays_a_vector():
    columns = {"image": IMAGE[None], "box": [[20, 10, 70, 50]]}
    fields = {"image": kd.Image(40), "box": kd.Boxes("xyxy")}
    assert whole(kd.from_dict(columns, label="box", fields=fields))[1].tolist() == [
        [5, 5, 17.5, 25]
    ]


def test_a_picture_as_the_label_gets_the_same_window():
    field = kd.Image(30, crop="random")
    data = kd.from_dict(
        {"a": [IMAGE] * 9, "b": [255 - IMAGE] * 9}, label="b", fields={"a": field, "b": field}
    )
    x, y = next(data.batches(shuffle=True))
    np.testing.assert_allclose(x, 255 - y.astype(int), atol=1)


def test_a_value_at_the_edge_of_a_mask_is_checked_against_the_loss():
    edged = MASK.copy()
    edged[-1, -1] = 255
    columns = {
        "image": [encode_image(IMAGE)] * 2,
        "mask": [encode_image(MASK), encode_image(edged)],
    }
    data = kd.from_dict(columns, label="mask", fields={"image": kd.Image(8, crop="random")})
    inputs = data.inputs()
    model = keras.Model(inputs, keras.layers.Conv2D(4, 1)(data.preprocessor()(inputs)))
    with pytest.raises(kd.DataError, match=r"row 1, column 'mask'.* 255.*ignore_class"):
        compiled(model, keras.losses.SparseCategoricalCrossentropy(True)).fit(data, verbose=0)
    compiled(model, keras.losses.SparseCategoricalCrossentropy(True, ignore_class=255))
    assert np.isfinite(model.fit(data, verbose=0).history["loss"][0])


@pytest.mark.parametrize(
    ("label", "field", "message"),
    [
        (
            {"mask": encode_image(MASK[:40])},
            None,
            "mask is 40x160, but its upright image is 80x160",
        ),
        ({"mask": encode_image(IMAGE)}, None, "has colours"),
        ({"mask": MASK}, kd.Mask(values=[0, 1, 3]), "2 is none of `values`"),
        ({"mask": encode_image(MASK, "JPEG")}, None, "JPEG blurs"),
        ({"mask": encode_image(np.dstack([IMAGE * 0, MASK]))}, None, "alpha"),
        ({"mask": b"P5\n# a note\n160 80\n3\n" + MASK.tobytes()}, None, "rescaled"),
        ({"xmin": 1, "ymin": 1, "xmax": 2, "ymax": 2}, None, "groups="),
        ({"boxes": BOXES + 500}, kd.Boxes("yxyx"), "outside its upright image"),
        ({"boxes": [[1, 1, 9, 9, 1], [1, 9, 9]]}, kd.Boxes("yxyx"), "four numbers"),
        ({"boxes": BOXES}, None, "need a format"),
        ({"boxes": BOXES}, kd.Boxes("rel_yxyx"), "no box in the format"),
        ({"boxes": BOXES[:, ::-1]}, kd.Boxes("yxyx"), "no box in the format"),
        ({"boxes": BOXES / 160}, kd.Boxes("yxyx"), "use 'rel_yxyx'"),
        ({"boxes": BOXES}, kd.Boxes("yxyx", max_boxes=2), "3 boxes, but there is room for 2"),
        ({"boxes": BOXES, "classes": [1, 2]}, kd.Boxes("yxyx"), "2 classes for 3 boxes"),
    ],
)
def test_what_cannot_follow_is_refused(label, field, message):
    columns = {name: [value] for name, value in ({"image": encode_image(IMAGE)} | label).items()}
    fields = {"image": kd.Image(8)} | ({next(iter(label)): field} if field else {})
    with pytest.raises(kd.DataError, match=message):
        whole(kd.from_dict(columns, label=list(label), fields=fields))


def masks_of(files, field=None, **options):
    columns = {"image": [IMAGE] * len(files), "mask": files}
    return whole(
        kd.from_dict(columns, label="mask", fields={"mask": field or kd.Mask()}, **options)
    )[1]


def test_masks_as_people_save_them():
    binary = np.where(MASK == 1, 255, 0).astype("uint8")
    gifs = [encode_image(own, "GIF") for own in (binary, binary | 255)]
    np.testing.assert_array_equal(masks_of(gifs), [binary, binary | 255])
    jpeg = encode_image(binary, "JPEG")
    np.testing.assert_array_equal(masks_of([jpeg], kd.Mask(values=[0, 255]))[0], MASK == 1)
    depth = encode_image(MASK / np.float32(7), "TIFF")
    np.testing.assert_array_equal(masks_of([depth], skip_bad_rows=True)[0], MASK / np.float32(7))
    with pytest.raises(kd.DataError, match=r"row 1.*palette differs"):
        masks_of([encode_image(own, "GIF") for own in (IMAGE, IMAGE * np.uint8([0, 1, 0]))])


def test_other_arrays_of_the_images_size_follow_or_raise():
    fields = {"image": kd.Image((40, 80), crop="center", center_share=0.5)}
    x = whole(kd.from_dict({"image": [encode_image(IMAGE)], "depth": [MASK / 2]}, fields=fields))
    np.testing.assert_array_equal(x["depth"][0], MASK[20:60, 40:120] / 2)
    with pytest.raises(kd.DataError, match="mask is 40x80"):
        whole(kd.from_dict({"image": [IMAGE], "y": [MASK[::2, ::2]]}, label="y", fields=fields))


def test_the_classes_of_boxes_are_found_padded_and_kept_out_of_the_inputs():
    columns = {"image": [IMAGE] * 2, "boxes": [[[1, 1, 9, 9], [-1] * 4], None]}
    options = {"fields": {"boxes": kd.Boxes("xyxy", max_boxes=3)}, "skip_bad_rows": True}
    data = kd.from_dict(columns | {"kind": [[2, -1], []]}, label=["boxes", "kind"], **options)
    assert (whole(data)[1]["kind"].tolist(), data.num_classes) == ([[2, -1, -1], [-1] * 3], 3)
    with pytest.warns(UserWarning, match="'classes' .the classes of the boxes"):
        x, _ = whole(kd.from_dict(columns | {"classes": [[2, -1], []]}, label="boxes", **options))
    assert x.shape == (2, 80, 160, 3)


def test_layers_move_the_boxes_of_a_field_whatever_they_are_called():
    columns = {"image": [IMAGE] * 16, "y": [[20, 10, 70, 50]] * 16}
    data = kd.from_dict(columns, label="y", fields={"y": kd.Boxes("xyxy")})
    inputs = data.inputs()
    pooled = keras.layers.GlobalAveragePooling2D()(data.preprocessor()(inputs))
    network = keras.Model(inputs, keras.layers.Dense(4)(pooled))

    def fitted(box_format):
        model = kd.AugmentedModel(network, [kd.layers.RandomFlip(bounding_box_format=box_format)])
        compiled(model).fit(data, verbose=0)
        return model

    for wrong in (None, "rel_xyxy"):
        with pytest.raises(ValueError, match="need `bounding_box_format='xyxy'`"):
            fitted(wrong)
    moved = keras.ops.convert_to_numpy(fitted("xyxy").augment(*whole(data))[1])
    assert set(moved[:, 0].round()) == {20, 90}


def test_a_stored_codebook_of_records_and_images_opens(write):
    row = detection(2) | {"mask": encode_image(MASK), "raw": b"\1\2", "steps": ([1.0], [2.0, 3.0])}
    path = write(tfrecord([row]))
    x, y = whole(
        kd.from_tfrecords(path, like=Path(__file__).with_name("codebook_format_1_images.json"))
    )
    np.testing.assert_array_equal(x["image_encoded"][0], IMAGE[20:60, 40:120])
    np.testing.assert_array_equal(y["mask"][0], np.array([3, 2, 1, 0])[MASK[20:60, 40:120]])
    np.testing.assert_allclose(y["boxes"][0], [[0, 0, 0.375, 0.75], [0] * 4, [0] * 4], atol=1e-6)
    assert (y["classes"].tolist(), x["raw"].tolist()) == ([[0, -1, -1]], [[1, 2]])
    assert (x["steps"].tolist(), x["steps_length"]) == ([[[1, 0], [2, 3]]], 2)
