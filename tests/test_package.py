import importlib.util
import re

import pytest
from helpers import BACKEND, HIDE, run_python
from records import tfrecord

from keras_dataio.cli import main

EVERY_SOURCE = """
import keras_dataio as kd, keras
table, records, text = sys.argv[2:]
for data in (
    kd.from_dict({"x": [1.0, 2.0], "y": [0, 1]}, label="y"),
    kd.from_csv(table, label="y"),
    kd.from_tfrecords(records, label="y"),
    kd.from_aligned_text({"x": table, "y": text}, label="y"),
):
    inputs = data.inputs()
    model = keras.Model(inputs, keras.layers.Dense(1)(data.preprocessor()(inputs)))
    model.compile("sgd", "mse")
    model.fit(data, verbose=0)
    print(model.predict(data, verbose=0).shape)
"""


def test_without_a_backend_the_import_names_the_extras():
    process = run_python(HIDE + "import keras_dataio", "tensorflow,jax,torch")
    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert all(f"keras_dataio[{name}]" in last_line for name in ("tensorflow", "jax", "torch"))


def test_a_backend_that_is_chosen_but_missing_is_named():
    missing = "jax" if BACKEND == "torch" else "torch"
    process = run_python(HIDE + "import keras_dataio", missing, KERAS_BACKEND=missing)
    assert f"keras_dataio[{missing}], or set KERAS_BACKEND to" in process.stderr


def test_every_source_trains_with_one_backend_alone(write, monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    files = (
        write("x,y\n1,0\n2,1\n"),
        write(tfrecord([{"x": 1.0, "y": 0}, {"x": 2.0, "y": 1}]), "data.tfrecord"),
        write("0\n1\n0\n", "labels.txt"),
    )
    others = ",".join({"tensorflow", "jax", "torch"} - {BACKEND})
    process = run_python(HIDE + EVERY_SOURCE, others, *files)
    assert process.stdout.splitlines() == ["(2, 1)"] * 3 + ["(3, 1)"], process.stderr


def test_the_demo_learns_from_all_four_sources(capsys):
    main(["demo"])
    scores = dict(re.findall(r"(from_\w+) .* accuracy (\S+)", capsys.readouterr().out))
    assert list(scores) == ["from_csv", "from_dict", "from_tfrecords", "from_aligned_text"]
    assert min(map(float, scores.values())) > 0.85


def test_the_demo_names_its_extra(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit):
        main(["demo"])
    assert "keras_dataio[demo]" in capsys.readouterr().err
