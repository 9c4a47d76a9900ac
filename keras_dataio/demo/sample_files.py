"""Writes the demo's files. Wine and digits are UCI data sets that ship with scikit-learn."""

import csv
import io
import struct
from pathlib import Path

import numpy as np
import PIL.Image
from sklearn import datasets

from keras_dataio.sources.framing import checksum

_ENGLISH = (
    "- one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_GERMAN = (
    "- ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn "
    "sechzehn siebzehn achtzehn neunzehn zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig "
    "neunzig"
)
_WORDS = {
    language: dict(zip([*range(20), *range(20, 100, 10)], words.split(), strict=True))
    for language, words in (("en", _ENGLISH), ("de", _GERMAN))
}
_SCALES = {"en": {1000: "thousand", 100: "hundred"}, "de": {1000: "tausend", 100: "hundert"}}


def wine_csv(folder: Path) -> Path:
    """178 wines: 13 measurements, and the cultivar."""
    wine, path = datasets.load_wine(), folder / "wine.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*wine.feature_names, "cultivar"])
        for row, target in zip(wine.data.tolist(), wine.target, strict=True):
            writer.writerow([*row, wine.target_names[target]])
    return path


def digits_tfrecord(folder: Path) -> Path:
    """1,797 handwritten digits, as 16x16 PNG files in `tf.train.Example` records."""
    digits, path = datasets.load_digits(), folder / "digits.tfrecord"
    with path.open("wb") as file:
        for pixels, digit in zip(digits.images, digits.target.tolist(), strict=True):
            png = io.BytesIO()
            image = PIL.Image.fromarray((pixels * 255 / 16).astype(np.uint8))
            image.resize((16, 16)).save(png, "PNG")
            record = _example(png.getvalue(), digit)
            file.write(_checked(struct.pack("<Q", len(record))) + _checked(record))
    return path


def number_corpus(folder: Path) -> dict[str, Path]:
    """The numbers 1 to 9,999 in English and in German, whose compounds are written apart."""
    paths = {language: folder / f"numbers.{language}" for language in _WORDS}
    for language, path in paths.items():
        lines = (" ".join(_spell(number, language)) + "\n" for number in range(1, 10_000))
        path.write_text("".join(lines), "utf-8")
    return paths


def _spell(number: int, language: str) -> list[str]:
    words, spelled = _WORDS[language], []
    for scale, name in _SCALES[language].items():
        count, number = divmod(number, scale)
        spelled += [words[count], name] if count else []
    if number == 1 and language == "de":
        return [*spelled, "eins"]
    if number in words:
        return [*spelled, words[number]] if number else spelled
    tens, ones = words[number - number % 10], words[number % 10]
    return [*spelled, tens, ones] if language == "en" else [*spelled, ones, "und", tens]


def _example(image: bytes, label: int) -> bytes:
    """`sources.example_wire` shows the nesting."""
    features = {
        b"image": _field(1, _field(1, image)),
        b"label": _field(3, _field(1, _varint(label))),
    }
    entries = (_field(1, name) + _field(2, feature) for name, feature in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _checked(data: bytes) -> bytes:
    return data + struct.pack("<I", checksum(np.frombuffer(data, np.uint8), 0, len(data)))
