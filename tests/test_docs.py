import json
import re
import runpy
from pathlib import Path

import keras
import numpy as np
from helpers import encode_image
from records import tfrecord
from replica import classifier, table

import keras_dataio as kd

ROOT = Path(__file__).parents[1]


def test_every_public_name_is_documented():
    text = " ".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    quoted = set(re.findall(r"\w+", " ".join(re.findall("`([^`\n]+)`", text))))
    assert {*kd.__all__, *kd.layers.__all__} <= quoted


def test_the_readme_examples_run(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("Sex,Age,Survived\n" + "male,22,0\nfemale,,1\n" * 10, "titanic.csv")
    write("Age,Sex\n30,female\n", "new.csv")
    jpeg = encode_image(np.zeros((30, 40, 3), "uint8"), "JPEG")
    write(tfrecord([{"image/encoded": jpeg, "image/class/label": i} for i in range(5)]), "train-0")
    for name in ("train.en", "train.de", "val.en", "val.de"):
        write(f"a dog\nthe {name} cat\n", name)
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(5, "softmax")]
    names = {"network": keras.Sequential([keras.Input((224, 224, 3)), *layers])}
    blocks = re.findall("```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    assert len(blocks) == 3
    for block in blocks:
        exec(block, names)
        assert int(names["model"].optimizer.iterations.numpy()) > 0


def test_the_examples_of_resuming_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"kd": kd, "train": table(40), "val": table(5), "model": classifier()}
    page = (ROOT / "docs" / "resume.md").read_text("utf-8")
    for block in re.findall("```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert int(names["model"].optimizer.iterations.numpy()) == 3 * 3 * 2
    assert list(names["batches"]) == []


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "notebooks" / "quickstart.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert np.mean(names["classes"] == names["wine"].target) > 0.9


def test_the_translator_learns_and_prints_translations(write, tmp_path, capsys):
    for name, lines in (("en", "a dog runs\ntwo cats\n"), ("de", "ein hund rennt\nzwei katzen\n")):
        write(lines * 640, f"train.{name}"), write(lines, f"val.{name}")
    runpy.run_path(str(ROOT / "examples" / "translate.py"))["main"](tmp_path)
    assert (
        "a dog runs\n  -> ein hund rennt\ntwo cats\n  -> zwei katzen\n" in capsys.readouterr().out
    )
