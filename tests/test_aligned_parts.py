import gzip
import random
import zlib

import numpy as np
import pytest
from helpers import encode_image, head, whole
from records import tfrecord

import keras_dataio as kd

IMAGES = [encode_image(np.full((4, 4, 3), i, "uint8")) for i in range(6)]


def test_text_numbers_and_records_stay_together(write):
    rows = [{"photo": image, "n": [i] * (1 + i % 2)} for i, image in enumerate(IMAGES)]
    records = kd.from_tfrecords(
        write(zlib.compress(tfrecord(rows)), "r"), fields={"photo": kd.Image(2)}
    )
    parts = {
        "text": [
            write(gzip.compress(b"w0\nw1 x x\n"), "a"),
            write(zlib.compress(b"w2\nw3\nw4\nw5", 3), "b"),
        ],
        "whole": write("0\n1\n2\n3\n4\n5\n", "c"),
        "half": write("0\n0.5\n1\n1.5\n2\n2.5\n", "d"),
        "rec": records,
    }
    fields = {"text": kd.Text([f"w{i}" for i in range(6)], max_length=2, overflow="discard")}
    with pytest.warns(UserWarning, match="discarded 1 of 6"):
        data = kd.from_aligned_text(parts, label="whole", fields=fields, max_rows=4)
    assert (data.discarded_rows, data.index.tolist()) == (1, [0, 2, 3, 4])
    shares = [next(data.batches(4, True, shard=(rank, 2))) for rank in (0, 1)]
    assert sorted(row for _, y in shares for row in y) == [0, 2, 3, 4]
    for x, y in shares:
        assert x["rec_photo"].shape == (2, 2, 2, 3)
        for own in (
            x["text"][:, 1] - 4,
            x["half"] * 2,
            x["rec_photo"][:, 0, 0, 0],
            x["rec_n"][:, 0],
        ):
            assert own.tolist() == y.tolist()
    with pytest.raises(kd.DataError, match=r"e has 2, .*r has 6"):
        kd.from_aligned_text({"text": write("a\nb\n", "e"), "rec": records})


def test_any_adapters_align_and_keep_their_own_options(write):
    def aligned(codes, **options):
        rows = "".join(f"{i},{code},{i % 2},{i + 1}\n" for i, code in enumerate(codes))
        table = kd.from_csv(write("leak,code,y,w\n" + rows), exclude="leak", **options)
        return kd.align(table, {"side": kd.from_dict({"v": np.ones((len(codes), 3))})})

    train = aligned(["007", "x", "007"], label="y", weight="w")
    x, y, weights = whole(train)
    assert (set(x), y.tolist(), weights.tolist()) == ({"code", "side_v"}, [0, 1, 0], [1, 2, 3])
    model = head(train)
    assert model.predict(aligned(["007"]), verbose=0) == pytest.approx(
        model.predict(train, verbose=0)[:1], 1e-5
    )


def test_parts_that_could_meet_the_wrong_rows_are_refused():
    first = kd.from_dict({"a": [1, 2]})
    with pytest.raises(kd.DataError, match="both have the column 'a'"):
        kd.align(first, first)
    with pytest.warns(UserWarning, match="skipped"):
        thinned = kd.from_dict({"b": [1, 2, 3], "y": [1, None, 0]}, label="y", skip_bad_rows=True)
    with pytest.raises(ValueError, match="has lost rows"):
        kd.align(first, thinned)


def test_one_file_of_pairs(write):
    path = write('Go.\t"Geh\tcredit\r\n\r\nHi there\t\tcredit', "pairs.tsv")
    rows = kd.from_aligned_text({("en", "de", None): path}).to_arrow().to_pydict()
    assert rows == {"en": ["Go.", "", "Hi there"], "de": ['"Geh', "", ""]}
    assert kd.from_aligned_text(path).columns == ["0", "1", "2"]
    with pytest.raises(
        kd.DataError, match=r"pairs\.tsv, line 1: it has 3 tab-separated cells, not 2"
    ):
        kd.from_aligned_text({("en", "de"): path})


def test_one_file_alone_trains_a_language_model(write):
    x, y, weights = whole(kd.from_aligned_text(write("x^2 x^2 y\ny\n"), label="text"))
    assert (x.tolist(), y.tolist()) == ([[1, 4, 4, 5], [1, 5, 0, 0]], [[4, 4, 5, 2], [5, 2, 0, 0]])
    assert weights.sum() == 6


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_a_corpus_beyond_the_budget_gives_the_same_batches(write, monkeypatch, cache_folder, pack):
    rng = random.Random(0)
    lines = ["é" * 7 + " ".join(rng.choices("abcdef", k=rng.randint(0, 9))) for _ in range(4000)]
    parts = {"a": write(pack("\r\n".join(lines).encode()), "a"), "b": write("\n".join(lines), "b")}
    expected = list(kd.from_aligned_text(parts, label="b", buckets=True).batches(shuffle=True))
    monkeypatch.setenv("KERAS_DATAIO_MEMORY_MB", "0.01")
    monkeypatch.setattr("keras_dataio.sources.lines._BLOCK_BYTES", 1001)
    for _ in range(2):
        data = kd.from_aligned_text(parts, label="b", buckets=True)
        assert data.to_dict()["a"].tolist() == lines
        np.testing.assert_equal(list(data.batches(shuffle=True)), expected)
        assert len(list(cache_folder.iterdir())) == 2
    with pytest.raises(kd.DataError, match=r"line 4001: byte 0xff"):
        kd.from_aligned_text(write(pack("\n".join(lines).encode() + b"\n\xff"), "bad"))


def test_parts_that_were_split_differently_are_refused():
    a, b = (kd.from_dict({name: range(20)}) for name in "ab")
    assert kd.align(a.split(0.2)[0], b.split(0.2)[0]).num_rows == 16
    with pytest.raises(ValueError, match="Align first"):
        kd.align(a.split(0.2)[0], b.split(0.2, seed=1)[0])


def test_one_odd_line_does_not_turn_a_label_into_sentences(write):
    def labels(lines):
        parts = {"s": write("a b\n" * len(lines), "s"), "l": write("\n".join(lines), "l")}
        return kd.from_aligned_text(parts, label="l")

    assert labels(["pos", "neg"] * 50 + ["not sure"]).class_names == ["neg", "not sure", "pos"]
    for lines in (["score", *(f"{i / 7}" for i in range(99))], ["", *["pos", "neg"] * 50]):
        with pytest.raises(kd.DataError, match="line 1"):
            whole(labels(lines))
    with pytest.warns(UserWarning, match="repeats a few phrases"):
        whole(labels(["very good", "very bad"] * 50))
