"""Vocabulary files as they are published: with counts, and with special tokens of their own."""

import json
import re
from pathlib import Path

from keras_dataio.errors import DataError
from keras_dataio.files import read_utf8

# What others call the special tokens, in the order in which to prefer them.
ALIASES = {
    "pad": ("<pad>", "[pad]", "<blank>", "_pad", "<|pad|>"),
    "bos": ("<bos>", "<s>", "[cls]", "[bos]", "<sos>", "<start>", "[start]", "_go", "<go>"),
    "eos": ("<eos>", "</s>", "[sep]", "[eos]", "<end>", "[end]", "_eos"),
    "unk": ("<unk>", "[unk]", "_unk", "<oov>"),
}
_SPECIAL = frozenset(name for names in ALIASES.values() for name in names)
# A count or a score after each word, or as `uniq -c` puts it, before.
_WITH_COUNT = (
    re.compile(r"(.*?[^ \t]) *[ \t]-?[0-9][0-9.e+-]*( #fairseq:overwrite)?"),
    re.compile(r"[0-9]+[ \t](.+)"),
)


def read_words(path: Path) -> list[str]:
    """The words in their order, without the special tokens."""
    text = read_utf8(path, None).decode()
    if path.suffix == ".json":
        words = _from_json(path, text)
    else:
        lines = (line.strip(" \t\r") for line in text.split("\n"))
        words = [line for line in lines if line and line.lower() not in _SPECIAL]
        for pattern in _WITH_COUNT:
            if all(map(pattern.fullmatch, words)):
                words = [match[1] for match in map(pattern.fullmatch, words) if match]
                break
    words = [word for word in words if word.lower() not in _SPECIAL]
    if not words:
        raise DataError(f"{path} is empty. List one word on each line.")
    return words


def _from_json(path: Path, text: str) -> list[str]:
    try:
        found = json.loads(text)
        words = sorted(found, key=found.__getitem__) if isinstance(found, dict) else list(found)
        if all(isinstance(word, str) for word in words):
            return words
    except (ValueError, TypeError):
        pass
    raise DataError(
        f"{path} is no list of words, and no dict from words to ids. If it is a tokenizer, pass it "
        "as `kd.Text(tokenizer=)`."
    )
