import datetime
import pickle
import socket
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import encode_image, flat, head, ids, needs_tensorflow, numbered, whole
from records import tfrecord

import keras_dataio as kd


def table(cells, order=("v", "n", "y"), first=0):
    rows = [{"v": v, "n": f"{i % 7}.5", "y": i % 2} for i, v in enumerate(cells, first)]
    return "".join(
        ";".join(str(row[key]) for key in order) + "\n"
        for row in [{key: key for key in order}, *rows]
    )


def assert_same_batches(data, reference):
    np.testing.assert_equal(whole(data), whole(reference))


def png(shade):
    return encode_image(np.full((4, 4, 3), shade, "uint8"))


def test_any_rows_are_those_of_the_joined_arrays():
    rng = np.random.default_rng(0)
    for _ in range(20):
        values = [rng.integers(99, size=(rng.integers(1, 9), 2)) for _ in range(rng.integers(1, 6))]
        parts = [kd.from_dict({"x": own}) for own in values]
        data = kd.concat(parts[0].select([]), *parts)
        joined = np.concatenate(values)
        rows = rng.integers(len(joined), size=30)
        np.testing.assert_array_equal(data.to_dict(rows)["x"], joined[rows])
        np.testing.assert_array_equal(data.to_dict()["x"], joined)
        assert data.to_arrow([]).num_rows == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["1", "2", "3"], ["1.5", "2"]),
        (["123", "+7", "1.10"], ["00123", "abc", "de"]),
        (["123", "456"], ["00123", "00456"]),
        (["", "", ""], ["red", "blue"]),
        (["NA", "NA"], ["red", "blue"]),
        (["NA", "NA"], ["US", "NA", "DE"]),
        (["", ""], ["4", "5"]),
        (["yes", "no", "no"], ["yes", "yes"]),
        (["yes", "no", "no"], ["maybe", "no"]),
        (["01/02/2020", "03/04/2020"], ["25/12/2020", "13/01/2021"]),
        (["2020-01-02", "2020-03-04"], ["2020-01-02 10:30:00", "2021-01-02 11:00:00"]),
    ],
)
@pytest.mark.parametrize("is_reversed", [False, True])
def test_csv_files_typed_apart_read_as_one_file(write, first, second, is_reversed):
    first, second = (second, first) if is_reversed else (first, second)
    a = write(table(first), "a.csv")
    b = write(table(second, ("y", "n", "v"), len(first)), "b.csv")
    one = kd.from_csv(write(table(first + second)), label="y")
    data = kd.concat([kd.from_csv(a, label="y"), kd.from_csv(b, label="y")])
    tail = kd.from_csv(write(table(second, first=len(first)), "tail.csv"), like=one)
    assert data.to_arrow() == one.to_arrow()
    assert data.codebook.fields == one.codebook.fields
    assert_same_batches(data, one)
    assert_same_batches(kd.from_csv(b, like=data), tail)
    assert_same_batches(pickle.loads(pickle.dumps(data)), one)


def test_yes_and_no_get_one_spelling(write):
    a, b = write(table(["yes", "no"]), "a.csv"), write(table(["No", "Yes"]), "b.csv")
    data = kd.concat(kd.from_csv(a), kd.from_csv(b))
    assert data.to_dict()["v"].tolist() == ["yes", "no", "no", "yes"]


def test_a_field_decides_how_every_file_is_read(write):
    a, b = write(table(["1.1", "1.10"]), "a.csv"), write(table(["1.10", "2"]), "b.csv")
    fields = {"v": kd.Categorical()}
    for data in (
        kd.concat(kd.from_csv(a), kd.from_csv(b), fields=fields),
        kd.concat(kd.from_csv(a), kd.from_csv(b, fields=fields)),
    ):
        assert data.vocabulary("v") == ["<UNK>", "1.1", "1.10", "2"]


def test_each_file_keeps_its_own_reading_options(write):
    a = kd.from_csv(write("v,y\n-9,0\n1,1\n", "a.csv"), missing=[-9], label="y")
    b = kd.from_csv(write("v;y\n-9;0\n1,5;1\n", "b.csv"), delimiter=";", label="y")
    data = kd.concat(a, b)
    assert data.to_arrow()["v"].to_pylist() == [None, 1, -9, 1.5]
    new = kd.from_csv(write("y;v\n0;2\n", "new.csv"), like=data)
    assert new.to_arrow()["v"].to_pylist() == [2]


def test_formats_share_one_codebook_that_a_model_keeps(write, tmp_path):
    pyarrow.parquet.write_table(
        pa.table({"y": [1], "zip": [123], "n": pa.array([2], pa.int8())}), tmp_path / "b.parquet"
    )
    parts = [
        kd.from_csv(write("zip,n,y\n00123,1,0\nx1,,1\n"), label="y"),
        kd.from_parquet(tmp_path / "b.parquet", label="y"),
        kd.from_dict({"n": [np.nan], "zip": [np.nan], "y": [True]}, label="y"),
        kd.from_tfrecords(write(tfrecord([{"zip": b"77", "n": 0.5, "y": 0}]), "c"), label="y"),
    ]
    data = kd.concat(parts)
    one = write("zip,n,y\n00123,1,0\nx1,,1\n123,2,1\n,,1\n77,0.5,0\n", "one.csv")
    assert_same_batches(data, kd.from_csv(one, label="y"))
    model = head(data)
    model.fit(data, verbose=0)
    expected = model.predict(data, verbose=0)
    new = write("n,zip\n2,123\n0.5,77\n", "new.csv")
    twice = kd.concat(kd.from_csv(new), kd.from_csv(new))
    np.testing.assert_allclose(model.predict(twice, verbose=0), expected[[2, 4, 2, 4]], atol=1e-6)


def test_records_agree_on_lists_and_absent_features(write):
    a = write(tfrecord([{"v": [1, 2], "o": 1.0}, {"v": [3, 4, 5]}]), "a")
    b = write(tfrecord([{"v": [6]}]), "b")
    data = kd.concat(kd.from_tfrecords(b), kd.from_tfrecords(a))
    assert data.to_arrow().to_pydict() == {"v": [[6], [1, 2], [3, 4, 5]], "o": [None, 1.0, None]}


def test_lines_of_numbers_beside_lines_of_words_are_text(write):
    a, b = write("1.50\n2\n", "a.txt"), write("two cats\n", "b.txt")
    data = kd.concat(kd.from_aligned_text(a), kd.from_aligned_text(b))
    assert data.to_dict()["text"].tolist() == ["1.50", "2", "two cats"]


def test_errors_name_the_part_and_its_line(write):
    good = kd.from_csv(write(table(map(str, range(40))), "a.csv"), label="y")
    stray = kd.from_csv(write(table(["oops", "3"]), "b.csv"), label="y")
    with pytest.raises(kd.DataError, match=r"b\.csv, line 2, column 'v': 'oops' is not a number"):
        whole(kd.concat(good, stray))
    gap = kd.from_csv(write("v;n;y\n1;1;0\n2;2;\n", "c.csv"), label="y")
    with pytest.raises(kd.DataError, match=r"c\.csv, line 3, column 'y'"):
        whole(kd.concat(good, gap).select([41, 0, 1]))
    with pytest.warns(UserWarning, match="skipped 1 bad rows of 42"):
        assert kd.concat(kd.concat(good, gap, skip_bad_rows=True), good).skipped_rows == 1
    with pytest.raises(kd.DataError, match="part 2, the dict, row 1, column 'v': 9007199254740993"):
        kd.concat(kd.from_dict({"v": [0.5]}), kd.from_dict({"v": [1, 2**53 + 1]})).to_arrow()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0.5], ["a"]),
        ([True], ["no"]),
        ([[1, 2]], [3]),
        ([datetime.date(2020, 1, 1)], [3]),
        (np.zeros((1, 2, 2, 3), "uint8"), np.zeros((1, 2, 2, 3), "float32")),
    ],
)
def test_types_that_cannot_meet_raise_unless_excluded(first, second):
    parts = [kd.from_dict({"v": own, "x": [1.0]}) for own in (first, second)]
    with pytest.raises(kd.DataError, match="disagree about the column 'v'"):
        whole(kd.concat(parts))
    assert kd.concat(parts, exclude="v").to_arrow().to_pydict() == {"x": [1.0, 1.0]}


@pytest.mark.parametrize("cells", [["5 lb", "6 lb"], ["5%", "6%"]])
def test_units_must_agree(write, cells):
    a, b = write(table(["5 kg", "7 kg"]), "a.csv"), write(table(cells), "b.csv")
    with pytest.raises(kd.DataError, match="units"):
        whole(kd.concat(kd.from_csv(a), kd.from_csv(b)))


COLUMNS = {"x": [1.0, 2.0], "u": [3.0, 5.0], "y": [0, 1], "z": [1, 1]}


@pytest.mark.parametrize(
    ("keyword", "first", "second"),
    [
        ("label", "y", "z"),
        ("label", "y", None),
        ("weight", "u", None),
        ("columns", ["x"], ["u"]),
        ("pack", True, False),
        ("fields", {"x": kd.Numeric("log")}, {"x": kd.Categorical()}),
        ("like", kd.from_dict(COLUMNS), kd.from_dict(COLUMNS, exclude="u")),
    ],
)
def test_keywords_that_differ_raise_unless_the_call_has_its_own(keyword, first, second):
    options = [{"label": "y"} if keyword == "weight" else {} for _ in range(2)]
    a, b = (
        kd.from_dict(COLUMNS, **own, **{keyword: value})
        for own, value in zip(options, (first, second), strict=True)
    )
    with pytest.raises(kd.DataError, match=f"differ in `{keyword}=`"):
        kd.concat(a, b)
    data = kd.concat(a, b, **{keyword: first}).select([0, 1])
    if second != "z":
        assert_same_batches(data, a)
    else:  # A former label is no input.
        assert list(whole(data)[0]) == ["x", "u"]


def test_the_parts_keywords_are_kept():
    def double(x, y):
        return x * 2, y

    options = {"label": "y", "groups": {"g": ["x", "u"]}, "exclude": "z", "batch_size": 3}
    part = kd.from_dict(COLUMNS, **options).map(double)
    data = kd.concat(part, part)
    np.testing.assert_array_equal(data[0][0], [[2, 6], [4, 10], [2, 6]])
    assert data.codebook.groups == {"g": ("x", "u")}
    with pytest.raises(ValueError, match="differ in their `map`"):
        kd.concat(part, kd.from_dict(COLUMNS, **options))


def test_an_input_must_be_in_every_part():
    wide, narrow = kd.from_dict(COLUMNS, label="y"), numbered(3)
    with pytest.raises(kd.DataError, match=r"no column 'u' .*`exclude=`"):
        kd.concat(narrow, wide)
    narrow = kd.from_dict({"y": [1], "x": [7.0]}, label="y")
    for options in ({"exclude": ["u", "z"]}, {"columns": "x"}):
        assert whole(kd.concat(wide, narrow, **options))[0].ravel().tolist() == [1, 2, 7]
    with pytest.raises(kd.DataError, match="no column 'y'"):
        kd.concat(narrow, kd.from_dict({"x": [1.0]}), label="y")


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="at least one"):
        kd.concat([])
    with pytest.raises(TypeError, match="`concat` takes adapters"):
        kd.concat(numbered(2), "a.csv")
    with pytest.raises(TypeError, match="Unknown keyword 'weights'"):
        kd.concat(numbered(2), weights=[1])


def words(prefix):
    names = [f"{prefix}{i}" for i in range(10)]
    return kd.from_dict({"word": names, "y": np.arange(10.0)}, label="y")


def test_parts_that_were_split_off_learn_from_their_training_parts():
    train, val, test = words("a").split(0.2, 0.2)
    other_train, other_val = words("b").split(0.2)
    assert kd.concat(val, test).codebook is train.codebook
    both = kd.concat(train, other_train)
    assert kd.concat(val, other_val).codebook == both.codebook
    assert len(both.vocabulary("word")) == 1 + 6 + 8
    assert len(kd.concat(train, val).vocabulary("word")) == 1 + 8
    hashed = kd.concat(val, test, fields={"word": kd.Categorical("embedding")})
    assert hashed.vocabulary("word") == train.vocabulary("word")
    unlabelled = kd.from_dict({"word": ["c"]}, like=both)
    assert kd.concat(train, unlabelled).codebook is both.codebook


def test_class_ids_beside_class_names_are_pointed_out():
    parts = [kd.from_dict({"x": [1.0], "y": [own]}, label="y") for own in (0, "cat")]
    with pytest.warns(UserWarning, match="not the id of a name"):
        assert kd.concat(parts).class_names == ["0", "cat"]


def test_vectors_of_two_widths_are_pointed_out():
    parts = [kd.from_dict({"x": np.ones((1, width)), "z": [1]}) for width in (2, 3)]
    with pytest.warns(UserWarning, match="'x' the row shapes.*padded with zeros"):
        assert kd.concat(parts)[0]["x"].tolist() == [[1, 1, 0], [1, 1, 1]]
    with warnings.catch_warnings(action="error"):
        kd.concat(parts, fields={"x": kd.Sequence()}), kd.concat(parts, exclude="x")


def test_a_split_cannot_put_a_repeated_row_on_both_sides(write):
    file = kd.from_csv(write(table("123456789")))
    with pytest.raises(kd.DataError, match=r"data\.csv are in several"):
        kd.mix(file, file.select([0]), fields={"v": kd.Text()}).split(0.2)
    data = numbered(20)
    with pytest.raises(kd.DataError, match="Split first"):
        kd.concat(kd.concat(numbered(5), data), data.select([3])).split(0.2)
    train, val = kd.concat(data.select(slice(10, 20)), data.select(slice(10))).split(0.2)
    assert sorted(flat(ids(train)) + flat(ids(val))) == list(range(20))


def test_image_folders_match_classes_by_name(tmp_path):
    for name, shade in {"a/cat": 1, "a/dog": 2, "b/ant": 3, "b/dog": 4}.items():
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.png").write_bytes(png(shade))
    a, b = (kd.from_image_folder(tmp_path / name, 2) for name in "ab")
    for data in (kd.concat(a, b), kd.concat(a.materialize(), b)):
        x, y = whole(data)
        assert data.class_names == ["ant", "cat", "dog"]
        assert (x[:, 0, 0, 0].tolist(), y.tolist()) == ([1, 2, 3, 4], [1, 2, 0, 2])


def test_each_part_reads_paths_from_its_own_folder(write, tmp_path):
    for shade, name in enumerate("abcd"):
        (tmp_path / name).mkdir()
        write(png(shade), f"{name}/0.png"), write("file,y\n0.png,0\n", f"{name}/list.csv")
    beside = [
        kd.from_csv(tmp_path / name / "list.csv", label="y", fields={"file": kd.Image(2)})
        for name in "ab"
    ]
    rooted = [
        kd.from_dict({"file": ["0.png"], "y": [0]}, label="y", fields={"file": image})
        for image in (kd.Image(2, root=tmp_path / name) for name in "cd")
    ]
    assert kd.concat(beside).get([1, 0, 1])[0][:, 0, 0, 0].tolist() == [1, 0, 1]
    assert kd.concat(beside + rooted).get([3, 0, 2, 1])[0][:, 0, 0, 0].tolist() == [3, 0, 2, 1]


@needs_tensorflow
def test_tfds_class_lists_are_matched_by_name(tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.delattr(socket, "getaddrinfo")

    def prepared(names):
        class Toy(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                own = {"x": np.float32, "label": tfds.features.ClassLabel(names=names)}
                return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(own))

            def _split_generators(self, dl_manager):
                return {"train": self._generate_examples()}

            def _generate_examples(self):
                return ((name, {"x": len(name), "label": name}) for name in names)

        builder = Toy(data_dir=tmp_path / names[0])
        builder.download_and_prepare()
        return builder.data_dir

    def assert_labels_fit(data):
        x, y = whole(data)
        assert x.ravel().tolist() == [len(data.class_names[own]) for own in y]

    a, b = prepared(["zebra", "ant"]), prepared(["moth", "ox", "zebra"])
    data = kd.concat(kd.from_tfds(a), kd.from_tfds(b))
    assert data.class_names == ["zebra", "ant", "moth", "ox"]
    assert_labels_fit(data)
    assert_labels_fit(kd.from_tfds(b, like=data))
    assert_labels_fit(kd.concat(kd.from_tfds(b), kd.from_tfds(b), like=data))
    assert_labels_fit(kd.concat(data, kd.from_tfds(a)))
    named = kd.from_dict({"x": [6.0], "label": ["beetle"]}, label="label")
    assert_labels_fit(kd.concat(kd.from_tfds(b), named))
    with pytest.raises(kd.DataError, match="could mean any"):
        kd.concat(
            kd.from_tfds(a), kd.from_tfds(b), kd.from_dict({"x": [1], "label": [0]}), label="label"
        )
    only_ants = kd.from_tfds(a).balanced(weights={"zebra": 0})
    assert next(only_ants.batches(shuffle=True))[1].tolist() == [1, 1]
