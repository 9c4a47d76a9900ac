"""Tokens, vocabularies and utterances. The first cases are the worked examples of Texar."""

import json
import random
import unicodedata

import keras
import numpy as np
import pytest
from helpers import compiled, head, whole

import keras_dataio as kd

WORDS = ["red", "fox", "runs"]


def batch(lines, **options):
    return whole(kd.from_dict({"t": lines}, fields={"t": kd.Text(**options)}))


def tokens(lines, **options):
    data = kd.from_dict({"t": lines}, fields={"t": kd.Text(bos=None, eos=None, **options)})
    rows = data.vocabulary("t").lookup(whole(data))
    return [[token for token in row if token != "<PAD>"] for row in rows]


@pytest.mark.parametrize(
    ("options", "ids", "lengths"),
    [
        ({}, [[1, 4, 5, 6, 3, 2], [1, 5, 2, 0, 0, 0]], [6, 3]),
        ({"max_length": 2}, [[1, 4, 5, 2], [1, 5, 2, 0]], [4, 3]),
        ({"max_length": 2, "overflow": "discard"}, [[1, 5, 2]], [3]),
        (
            {"max_length": 5, "pad_to_max_length": True, "bos": ""},
            [[4, 5, 6, 3, 2, 0], [5, 2, 0, 0, 0, 0]],
            [5, 2],
        ),
    ],
)
def test_texars_examples(write, options, ids, lengths):
    field = kd.Text(write("red\nfox\nruns\n", "words"), lengths=True, **options)
    x = whole(kd.from_aligned_text({"t": write("red fox runs far\nfox\n")}, fields={"t": field}))
    assert (x["t"].tolist(), x["t_length"].tolist()) == (ids, lengths)


def test_texars_example_of_utterances():
    x = batch(["red fox|||runs", "fox"], vocabulary=WORDS, utterances="|||", lengths=True)
    assert x["t"].tolist() == [[[1, 4, 5, 2], [1, 6, 2, 0]], [[1, 5, 2, 0], [0, 0, 0, 0]]]
    assert (x["t_length"].tolist(), x["t_utterances"].tolist()) == ([[4, 3], [3, 0]], [2, 1])


def test_utterances_are_capped_and_limited_one_by_one():
    lines = ["red | fox ||| ||| runs ||| fox", "", "fox|||fox|||red red red red", "red red red red"]
    options = {"vocabulary": WORDS, "utterances": "|||", "max_utterances": 2, "eos": None}
    with pytest.warns(UserWarning, match="discarded 1 of 4"):
        x = batch(lines, max_length=3, overflow="discard", **options)
    assert x["t"].tolist() == [[[1, 4, 3, 5], [1, 6, 0, 0]], [[0] * 4] * 2, [[1, 5, 0, 0]] * 2]
    assert x["t_utterances"].tolist() == [2, 0, 2]
    assert batch(lines, max_length=7, pad_to_max_length=True, **options)["t"].shape == (4, 2, 8)


def test_utterances_train_in_buckets():
    lines = ["|||".join(["a b c"[: 1 + 2 * (i % 3)]] * (1 + i % 4)) for i in range(24)]
    fields = {"t": kd.Text(utterances="|||")}
    data = kd.from_dict(
        {"t": lines, "y": [0.0] * 24}, label="y", fields=fields, buckets=[4], batch_size=4
    )
    inputs = data.inputs()
    model = compiled(
        keras.Model(inputs["t"], keras.layers.Dense(1)(data.preprocessor()({"t": inputs["t"]})))
    )
    loss = model.fit(data, verbose=0).history["loss"][0]
    assert loss == pytest.approx(model.evaluate(data, verbose=0), rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_splitting_and_cleaning_equal_pythons(seed):
    rng = random.Random(seed)
    pieces = ["a", "Z", "ß", "ΟΔΟΣ", "e\u0301", "ﬁ", "İ", "😀", " ", "\t", "、", "::", ":"]
    lines = ["".join(rng.choices(pieces, k=rng.randint(0, 9))) for _ in range(60)]
    assert tokens(lines, characters=True) == list(map(list, lines))
    for mark in ("::", "、", " "):
        assert tokens(lines, delimiter=mark) == [
            list(filter(None, own.split(mark))) for own in lines
        ]
    expected = [unicodedata.normalize("NFKC", line).casefold().split() for line in lines]
    assert tokens(lines, normalize="NFKC", casefold=True) == expected


def test_decoding_restores_the_separator_and_special_tokens_can_be_renamed():
    for options, text in (({"characters": True}, "a b"), ({"delimiter": "|"}, "a b|c")):
        data = kd.from_dict({"t": [text]}, fields={"t": kd.Text(bos="<s>", eos="</s>", **options)})
        vocabulary = kd.Codebook.from_json(data.codebook.json).fields["t"].tokens
        assert (vocabulary.decode(whole(data)), vocabulary[:4]) == (
            [text],
            ["<PAD>", "<s>", "</s>", "<UNK>"],
        )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain", " red\r\n\r\nfox \nNew York"),
        ("counts", "red 31\nfox 7\nNew York 2\n"),
        ("scores", "<unk>\t0\n<s>\t0\n</s>\t0\nred\t-2.5\nfox\t-3\nNew York\t-1e+01\n"),
        ("uniq", "     31 red\n      7 fox\n      2 New York\n"),
        ("bert", "[PAD]\nred\n[UNK]\n[CLS]\n[SEP]\nfox\nNew York\n"),
        ("header", "word\tid\tcount\nred\t1\t9\n\t2\t5\nfox\t3\t2\nNew York\t4\t1"),
        ("csv", "red,9\rfox,2\rNew York,1\r"),
        ("yaml", "</s>: 0\nred: 1\nfox: 2\nNew York: 3\n"),
        ("ours", "\ufeff<UNK>\n<PAD>\nred\nfox\nNew York\n"),
        ("ids.json", json.dumps({"fox": 2, "<pad>": 0, "red": 1, "New York": 3})),
    ],
)
def test_vocabulary_files_as_they_are_published(write, name, content):
    assert kd.Vocabulary(write(content, name))[3:] == ["<UNK>", "red", "fox", "New York"]


def test_lookups_keep_their_shape_and_change_nothing():
    vocabulary = kd.Vocabulary(WORDS)
    assert vocabulary.encode([["red", "new"], ["<EOS>"]]) == [[4, 3], [2]]
    assert (vocabulary.encode("fox"), vocabulary.lookup(5), len(vocabulary)) == (5, "fox", 7)
    ids = keras.ops.convert_to_tensor([[1, 4, 99, 2, 5], [6, -1, 0, 0, 0]])
    assert vocabulary.lookup(ids)[1][:3] == ["runs", "<UNK>", "<PAD>"]
    assert vocabulary.decode(ids) == ["red <UNK>", "runs <UNK>"]


def test_columns_share_what_they_are_given_the_same_object_for():
    columns, same = {"a": ["X y", "y"], "b": ["z Z", "z y <s>"]}, kd.Text(lowercase=True)
    apart = kd.from_dict(columns, fields={"a": same, "b": same})
    assert (apart.vocabulary("a")[4:], apart.vocabulary("b")[4:]) == (["y", "x"], ["z", "<s>", "y"])
    shared = kd.Vocabulary()
    fields = {"a": kd.Text(shared, bos="<s>"), "b": kd.Text(shared, lowercase=True)}
    joint = kd.from_dict(columns, fields=fields)
    assert joint.vocabulary("a")[4:] == joint.vocabulary("b")[4:] == ["y", "z", "X"]
    np.testing.assert_equal(whole(kd.from_dict(columns, fields=fields, like=joint)), whole(joint))
    with pytest.raises(ValueError, match=r"data\.vocabulary"):
        len(shared)


def test_a_width_that_is_the_limit_is_known_to_the_model():
    field = kd.Text(max_length=4, pad_to_max_length=True, lengths=True)
    data = kd.from_dict({"t": ["a b", "a"]}, label="t", fields={"t": field})
    x, y, _ = whole(data)
    assert (data.inputs()["t"].shape, y.shape, x["t_length"].tolist()) == (
        (None, 5),
        (2, 5),
        [3, 2],
    )


def reverse(texts):
    return [text[::-1] for text in texts]


def halves(texts):
    return [[text[:1], text[1:]] for text in texts]


def test_functions_apply_and_a_loaded_model_asks_for_them(tmp_path):
    assert tokens(["abc", None], transform=reverse, tokenizer=halves) == [["c", "ba"], ["", ""]]
    columns, fields = (
        {"t": ["ab", "cd"], "y": [0.0, 1.0]},
        {"t": kd.Text(transform=reverse, tokenizer=halves)},
    )
    train = kd.from_dict(columns, label="y", fields=fields)
    model = head(train)
    expected = model.predict(train, verbose=0)
    np.testing.assert_array_equal(model.predict(kd.from_dict(columns), verbose=0), expected)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    with pytest.raises(kd.DataError, match=r"function reverse.*fields="):
        loaded.predict(kd.from_dict(columns), verbose=0)
    np.testing.assert_allclose(
        loaded.predict(kd.from_dict(columns, fields=fields), verbose=0), expected, 1e-5
    )


@pytest.mark.parametrize(
    "options",
    [
        {"transform": lambda texts: texts[1:]},
        {"tokenizer": reverse},
        {"tokenizer": lambda texts: [[1]] * len(texts)},
    ],
)
def test_a_function_that_returns_something_else_is_named(options):
    with pytest.raises(kd.DataError, match="for each string"):
        batch(["ab", "c"], **options)


LINES = ["the quick brown fox", "a lazy dog sleeps", "", "the dog [SEP] runs"] * 10


def hugging_face(specials):
    """Splits words into letters, and truncates."""
    from tokenizers import Tokenizer

    letters = sorted(set("".join(LINES)) - {" "})
    pieces = [*specials, "?", *letters, *(f"##{letter}" for letter in letters)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    marks = {"type": "BertProcessing", "cls": ["[CLS]", 0], "sep": ["[SEP]", 2]}
    model = {
        "type": "WordPiece",
        "unk_token": "?",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 99,
    }
    stored = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 5,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "added_tokens": [
            {"id": i, "content": name, "special": True, **flags} for i, name in enumerate(specials)
        ],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": marks if specials else None,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": model | {"vocab": {piece: i for i, piece in enumerate(pieces)}},
    }
    first = [
        pieces.index("##" * (at > 0) + c) for word in LINES[0].split() for at, c in enumerate(word)
    ]
    return Tokenizer.from_str(json.dumps(stored)), first, len(pieces)


def sentencepiece(folder):
    import sentencepiece

    options = {"vocab_size": 36, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_prefix=str(folder / "s"), **options
    )
    return sentencepiece.SentencePieceProcessor(str(folder / "s.model"))


def utf8(texts):
    return [list(text.encode()) for text in texts]


@pytest.mark.parametrize(
    "kind", ["tokenizers", "bare", "json", "sentencepiece", "model", "function"]
)
def test_a_tokenizer_brings_its_own_ids(kind, tmp_path):
    if kind in ("sentencepiece", "model"):
        own = sentencepiece(tmp_path)
        given, expected, pad = own, own.encode(LINES[0], add_bos=True, add_eos=True), len(own)
        given = tmp_path / "s.model" if kind == "model" else given
    elif kind == "function":
        given = kd.Tokenizer(
            utf8, size=256, pad_id=0, eos_id=10, decode=lambda ids: bytes(ids).decode()
        )
        expected, pad = [256, *LINES[0].encode(), 10], 0
    else:
        given, ids, size = hugging_face([] if kind == "bare" else ["[CLS]", "[PAD]", "[SEP]"])
        expected, pad = ([size + 1, *ids, size + 2], size) if kind == "bare" else ([0, *ids, 2], 1)
        given.save(str(tmp_path / "t.json"))
        given = tmp_path / "t.json" if kind == "json" else given
        given = given.compile() if kind == "tokenizers" and hasattr(given, "compile") else given
    data = kd.from_dict({"t": LINES}, label="t", fields={"t": kd.Text(tokenizer=given)})
    x, y, weights = whole(data)
    assert [x[0, 0], *y[0, : int(weights[0].sum())]] == expected
    assert set(x[2, 1:]) == set(y[2, 1:]) == {pad}
    assert [own.replace("[ SEP ]", "[SEP]") for own in data.vocabulary("t").decode(y)] == LINES

    inputs = data.inputs()
    model = keras.Model(
        inputs, keras.layers.Embedding(data.num_classes, data.num_classes, "normal")(inputs)
    )
    loss = compiled(model, keras.losses.SparseCategoricalCrossentropy(True)).evaluate(
        data, verbose=0
    )
    logits = model.get_weights()[0][x]
    each = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, y[..., None], -1)[..., 0]
    assert loss == pytest.approx(each[weights > 0].mean(), rel=1e-4)
    if kind != "function":
        model.save(tmp_path / "m.keras")
        np.testing.assert_equal(
            whole(kd.from_dict({"t": LINES}, like=tmp_path / "m.keras")), (x, y, weights)
        )


def test_mask_zero_is_refused_where_zero_is_no_padding():
    field = kd.Text(tokenizer=hugging_face(["[CLS]", "[PAD]", "[SEP]"])[0])
    data = kd.from_dict({"t": LINES}, label="t", fields={"t": field})
    inputs = data.inputs()
    model = keras.Model(inputs, keras.layers.Embedding(99, 99, mask_zero=True)(inputs))
    with pytest.raises(ValueError, match="pads with 1"):
        compiled(model, "sparse_categorical_crossentropy").evaluate(data, verbose=0)
