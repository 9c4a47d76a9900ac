"""Writes the demo's files. Wine and digits are UCI data sets that ship with scikit-learn."""

import csv
import io
from pathlib import Path

import numpy as np
import PIL.Image
from sklearn import datasets

from keras_dataio.writing import write_tfrecords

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
    digits = datasets.load_digits()
    columns = {"image": list(map(_png, digits.images)), "label": digits.target}
    return write_tfrecords(columns, folder / "digits.tfrecord", overwrite=True)[0]


def _png(pixels: np.ndarray) -> bytes:
    png = io.BytesIO()
    PIL.Image.fromarray((pixels * 255 / 16).astype(np.uint8)).resize((16, 16)).save(png, "PNG")
    return png.getvalue()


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
