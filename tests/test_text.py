import gzip
import random

import keras
import numpy as np
import pytest
from helpers import compiled, whole

import keras_dataio as kd

SOURCE = "a b c\nb\n\nc a a b d\nd d\n"
TARGET = "x y\nx x x x z y\nz\n\ny\n"
SPARSE = "sparse_categorical_crossentropy"


@pytest.fixture
def corpus(write):
    def corpus(source=SOURCE, target=TARGET, **options):
        parts = {"src": write(source, "text.en"), "tgt": write(target, "text.de")}
        return kd.from_aligned_text(parts, **{"label": "tgt", **options})

    return corpus


def translator(data, mask_zero=False, width=None):
    inputs = data.inputs()
    target = inputs["tgt"] if width is None else keras.Input((width,), dtype="int32", name="tgt")
    keras.utils.set_random_seed(1)
    x = keras.layers.Embedding(data.num_classes, 8, "normal", mask_zero=mask_zero)(target)
    initializer = keras.initializers.RandomNormal(stddev=9, seed=2)
    return keras.Model(
        target, keras.layers.Dense(data.num_classes, "softmax", kernel_initializer=initializer)(x)
    )


def test_a_text_label_gives_teacher_forcing(corpus):
    data = corpus("a b b\nb\n", "y\nx y\n")
    x, y, weights = whole(data)
    assert list(data.vocabulary("src")) == ["<PAD>", "<BOS>", "<EOS>", "<UNK>", "b", "a"]
    assert x["src"].tolist() == [[1, 5, 4, 4, 2], [1, 4, 2, 0, 0]]
    assert x["tgt"].tolist() == [[1, 4, 0], [1, 5, 4]]
    assert y.tolist() == [[4, 2, 0], [5, 4, 2]]
    assert weights.tolist() == [[1, 1, 0], [1, 1, 1]]
    assert data.vocabulary("tgt").decode(y[1]) == "x y"


@pytest.mark.parametrize("seed", range(20))
def test_lines_and_tokens_equal_pythons(write, seed):
    rng = random.Random(seed)
    pieces = ["a", "b", "cc", " ", "  ", "\t", '"', ","] + [
        "é",
        "\u00a0",
        "\u2028",
        "\x85",
        "a\rb",
    ] * (seed % 2)
    lines = ["".join(rng.choices(pieces, k=rng.randint(0, 9))) for _ in range(50)] + ["end"]
    text = rng.choice(["", "\ufeff"]) + "".join(line + rng.choice(["\n", "\r\n"]) for line in lines)
    content = (text.rstrip() if seed % 3 else text).encode()
    data = kd.from_aligned_text({"text": write(gzip.compress(content) if seed % 5 else content)})
    assert data.to_arrow()["text"].to_pylist() == lines
    decoded = [data.vocabulary("text").decode(row) for row in whole(data)]
    assert decoded == [" ".join(line.split()) for line in lines]


def test_rows_stay_aligned_across_files_chunks_and_shuffles(write):
    lines = [f"w{i} " * (1 + i % 4) + "\n" for i in range(10_000)]
    halves = [write("".join(lines[:3333]), "a1"), write("".join(lines[3333:]), "a2")]
    data = kd.from_aligned_text({"a": halves, "b": write("".join(lines), "b")})
    batches = list(data.batches(512, shuffle=True))
    assert all(np.array_equal(x["a"], x["b"]) for x in batches)
    assert len({word for x in batches for word in x["a"][:, 1]}) == 10_000


def test_files_of_unequal_length_are_never_cut(corpus):
    with pytest.raises(kd.DataError, match=r"text\.en has 5, .*text\.de has 6"):
        corpus(target=TARGET + "\n")


def test_text_options(write):
    path = write("red fox runs far\nFox\n", "text")
    words = write("red\r\nfox\n\nruns\n", "words")

    def rows(**options):
        return whole(kd.from_aligned_text({"t": path}, fields={"t": kd.Text(**options)})).tolist()

    assert rows(vocabulary=words, lowercase=True) == [[1, 4, 5, 6, 3, 2], [1, 5, 2, 0, 0, 0]]
    assert rows(vocabulary=["red", "fox"], max_length=2) == [[1, 4, 5, 2], [1, 3, 2, 0]]
    assert rows(lowercase=True, min_count=2) == rows(lowercase=True, max_words=1)
    assert rows(lowercase=True, max_words=1) == [[1, 3, 4, 3, 3, 2], [1, 4, 2, 0, 0, 0]]
    with pytest.warns(UserWarning, match="discarded 1 of 2 rows"):
        assert rows(max_length=1, overflow="discard") == [[1, 4, 2]]
    with pytest.raises(ValueError, match="overflow"):
        kd.Text(overflow="cut")
    with pytest.raises(kd.DataError, match="repeats 'a'"):
        kd.Vocabulary(["a", "b", "a"])


def test_every_kind_of_whitespace_splits_as_in_python():
    characters = map(chr, [*range(1, 0x100), *range(0x1670, 0x1690), *range(0x1FF0, 0x3010)])
    lines = [f"{c}a{c}{c}b{c}" for c in characters]
    for column in (lines, lines[:127]):
        data = kd.from_dict({"t": [*column, None]}, fields={"t": kd.Text()})
        found = map(data.vocabulary("t").decode, whole(data).tolist())
        assert list(found) == [*(" ".join(line.split()) for line in column), ""]


def test_a_model_with_its_own_step_gets_the_plain_mask(corpus):
    class Own(keras.Model):
        def test_step(self, *state_and_batch):
            *state, (_, _, weights) = state_and_batch
            logs = {"tokens": keras.ops.sum(weights)}
            return (logs, *state) if state else logs

    data, model = corpus(like=corpus()), Own()
    model.built = True
    model.compile()
    tokens = model.evaluate(data, verbose=0, return_dict=True)["tokens"]
    assert tokens == (whole(data)[1] > 0).sum()


def test_an_empty_vocabulary_file_is_refused(write):
    with pytest.raises(kd.DataError, match="is empty"):
        kd.Vocabulary(write("\n", "words.txt"))


def test_a_special_token_in_the_text_is_no_padding(write):
    assert whole(kd.from_aligned_text({"t": write("<PAD> a <EOS>\n")})).tolist() == [
        [1, 3, 4, 3, 2]
    ]


@pytest.mark.parametrize("labels", ["1\n0\n1\n0\n0\n", "pos\nneg\npos\nneg\nneg\n"])
def test_a_file_of_classes_is_a_class_label(corpus, labels):
    x, y = whole(corpus(target=labels))
    assert (x.shape, y.tolist()) == ((5, 7), [1, 0, 1, 0, 0])


def test_a_bad_value_names_its_own_file_and_line(corpus):
    with pytest.raises(kd.DataError, match=r"text\.de, line 3, column 'tgt': the value is missing"):
        whole(corpus(target="1\n0\n\n0\n0\n"))


@pytest.mark.parametrize(
    ("mask_zero", "loss"),
    [
        (False, SPARSE),
        (True, SPARSE),
        (False, keras.losses.SparseCategoricalCrossentropy(ignore_class=0)),
    ],
)
def test_the_loss_is_the_mean_over_real_tokens_whatever_the_padding(corpus, mask_zero, loss):
    data = corpus(like=corpus())
    _, y, _ = whole(data)
    for width in (None, 40):
        model = compiled(translator(data, mask_zero, width), loss)
        predicted = model.predict(data, batch_size=2, verbose=0)
        assert predicted.shape == (5, width or 7, data.num_classes)
        expected = -np.log(np.take_along_axis(predicted[:, :7], y[..., None], -1))[y > 0].mean()
        history = model.fit(data, batch_size=2, validation_data=data, verbose=0).history
        scores = [
            *history["loss"],
            *history["val_loss"],
            model.evaluate(data, batch_size=5, verbose=0),
        ]
        np.testing.assert_allclose(scores, expected, 1e-4)


def test_a_subclassed_model_with_a_mask_reports_the_same_loss(corpus):
    class Net(keras.Model):
        def __init__(self, size):
            super().__init__()
            self.embed = keras.layers.Embedding(size, size, "normal", mask_zero=True)

        def call(self, x):
            return self.embed(x["tgt"])

    data = corpus(like=corpus())
    model = compiled(Net(data.num_classes), keras.losses.SparseCategoricalCrossentropy(True))
    loss = model.evaluate(data, batch_size=2, verbose=0)
    x, y, _ = whole(data)
    logits = model.get_weights()[0][x["tgt"]]
    losses = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, y[..., None], -1)[..., 0]
    assert loss == pytest.approx(losses[y > 0].mean(), 1e-4)


def test_metrics_that_would_count_padding_warn(corpus):
    data = corpus()
    x, y, _ = whole(data)
    with pytest.warns(UserWarning, match="weighted_metrics"):
        compiled(translator(data), SPARSE, metrics=["accuracy"]).evaluate(data, verbose=0)
    model = compiled(translator(data), SPARSE, weighted_metrics=["accuracy"])
    hits = model.predict(x["tgt"], verbose=0).argmax(-1) == y
    assert model.evaluate(data, batch_size=2, verbose=0)[1] == pytest.approx(hits[y > 0].mean())


def test_validation_text_is_read_with_the_training_vocabulary(corpus):
    train = corpus()
    model = compiled(translator(train), SPARSE)
    val = corpus("q\n", "z z new x\n")
    predicted = model.predict(np.array([[1, 6, 6, 3, 4]]), verbose=0)[0]
    expected = -np.log(predicted[range(5), [6, 6, 3, 4, 2]]).mean()
    history = model.fit(train, validation_data=val, verbose=0).history
    assert history["val_loss"][0] == pytest.approx(expected, 1e-4)


def test_a_row_longer_than_a_fixed_input_is_named(corpus):
    data = corpus()
    with pytest.raises(kd.DataError, match=r"text\.de, line 2.*max_length"):
        translator(data, width=3).predict(data, verbose=0)


def test_ids_that_were_shown_survive_validation_split(corpus):
    data = corpus("a\n" * 10, "".join(f"w{i} w{i}\n" for i in range(10)))
    vocabulary, ids = data.vocabulary("tgt"), keras.Input((None,), dtype="int32", name="tgt")
    model = compiled(
        keras.Model(ids, keras.layers.Embedding(len(vocabulary), len(vocabulary))(ids)), SPARSE
    )
    model.fit(data, validation_split=0.5, verbose=0)
    assert corpus(like=model).vocabulary("tgt") == vocabulary


def test_metrics_follow_a_mask_whatever_the_batch_size(corpus):
    data = corpus()
    x, y, _ = whole(data)
    model = compiled(
        translator(data, mask_zero=True), SPARSE, metrics=["sparse_categorical_crossentropy"]
    )
    predicted = model.predict(x["tgt"], verbose=0)
    expected = -np.log(np.take_along_axis(predicted, y[..., None], -1))[y > 0].mean()
    if keras.__version__.startswith(("3.10.", "3.11.")):
        with pytest.warns(UserWarning, match="would count the padding"):
            model.evaluate(data, verbose=0)
    else:
        assert model.evaluate(data, batch_size=2, verbose=0) == pytest.approx([expected] * 2, 1e-4)
    with pytest.warns(UserWarning, match="pass them as `metrics=`"):
        compiled(model, SPARSE, weighted_metrics=["accuracy"]).evaluate(data, verbose=0)
