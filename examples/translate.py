"""Trains a small Transformer on a parallel corpus, and prints some translations.

python examples/translate.py multi30k  # a folder with train.en, train.de, val.en and val.de
"""

import sys

import keras_dataio as kd  # Before Keras, so that it finds the installed backend.

# isort: split
import keras
import numpy as np
from keras import layers, ops

WIDTH, HEADS, LONGEST = 128, 4, 64


def corpus(folder, split, **options):
    parts = {"en": f"{folder}/{split}.en", "de": f"{folder}/{split}.de"}
    return kd.from_aligned_text(parts, label="de", **options)


def training_data(folder, buckets=True):
    words = kd.Text(lowercase=True, max_words=4000, max_length=LONGEST - 2)
    return corpus(
        folder, "train", fields={"en": words, "de": words}, buckets=buckets, batch_size=64
    )


def embed(ids, vocabulary):
    positions = ops.cumsum(ops.ones_like(ids), axis=1) - 1
    words = layers.Embedding(len(vocabulary), WIDTH)(ids)
    return layers.LayerNormalization()(words + layers.Embedding(LONGEST, WIDTH)(positions))


def attend(x, context, **masks):
    found = layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, context, **masks)
    return layers.LayerNormalization()(x + found)


def feed_forward(x):
    return layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(2 * WIDTH, "relu")(x)))


def transformer(train):
    inputs = train.inputs()
    is_word = ops.expand_dims(inputs["en"] > 0, 1)
    source, x = (embed(inputs[name], train.vocabulary(name)) for name in ("en", "de"))
    source = feed_forward(attend(source, source, attention_mask=is_word))
    x = feed_forward(attend(attend(x, x, use_causal_mask=True), source, attention_mask=is_word))
    model = keras.Model(inputs, layers.Dense(train.num_classes)(x))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(2e-3), loss, weighted_metrics=["accuracy"])
    return model


def translate(model, sentences, vocabulary, longest=24):
    """Takes the likeliest known word at each step."""
    target = np.full((len(sentences), longest), vocabulary.bos_id)
    for at in range(1, longest):
        scores = np.array(model.predict_on_batch({"en": sentences, "de": target})[:, at - 1])
        scores[:, vocabulary.unk_id] = -np.inf
        target[:, at] = scores.argmax(axis=1)
    return vocabulary.decode(target)


def main(folder, epochs=3):
    train = training_data(folder)
    val, model = corpus(folder, "val", like=train), transformer(train)
    model.fit(train, validation_data=val, epochs=epochs, verbose=2)
    x, _, _ = val.get(slice(5))
    translations = translate(model, x["en"], train.vocabulary("de"))
    for source, translation in zip(val.to_dict(slice(5))["en"], translations, strict=True):
        print(f"{source}\n  -> {translation}")


if __name__ == "__main__":
    main(sys.argv[1])
