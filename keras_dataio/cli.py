"""The `keras-dataio` command."""

import argparse
import importlib.util
import tempfile
from collections.abc import Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="keras-dataio")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "train a small model from a CSV file, a dict, TFRecords and aligned text"
    commands.add_parser("demo", help=about, description=about)
    parser.parse_args(arguments)
    if not importlib.util.find_spec("sklearn"):
        parser.exit(1, "The demo takes its data from scikit-learn. Install keras_dataio[demo].\n")

    from keras_dataio.demo import lessons

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lessons.run(Path(folder))
