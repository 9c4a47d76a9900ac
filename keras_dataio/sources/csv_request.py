"""Which CSV files to read and how, and what their first lines show."""

from collections.abc import Sequence
from dataclasses import dataclass

from keras_dataio import dates, files
from keras_dataio.sources.base import Reading
from keras_dataio.sources.csv_file import CsvFile
from keras_dataio.sources.csv_header import Known
from keras_dataio.sources.csv_names import name_columns, visible_names
from keras_dataio.sources.csv_notes import is_gap
from keras_dataio.sources.csv_options import CsvOptions


@dataclass(frozen=True)
class CsvRequest:
    """Which files to read, and how.

    Attributes:
        known: Columns that the caller expects, as evidence of a header.
        asked: What the user's fields ask of the columns.
        like: How the training data was read.
        labels: The training data's label columns, which these files may lack.
    """

    texts: Sequence[files.TextFile]
    options: CsvOptions
    in_memory: bool | None
    known: Known
    asked: Reading
    like: Reading
    labels: Sequence[str]


class CsvHeads:
    """What the first lines of the files show."""

    def __init__(self, request: CsvRequest) -> None:
        known = [*request.known, *request.like.get("columns", ())]
        self.files = [CsvFile(text, request.options, known, request.like) for text in request.texts]
        self.names = [name_columns(file, request.like, request.labels) for file in self.files]
        self.columns = visible_names(self.files[0], self.names[0])
        self.name = files.describe([file.path for file in self.files])

    def numbered_days(self, known: Reading) -> set[str]:
        """The columns that start with numbers but hold dates, by their name or by training."""
        kinds, found = known.get("kinds", {}), set()
        for file, names in zip(self.files, self.names, strict=True):
            for position, name in enumerate(names.all):
                if kinds[name] == "date" if name in kinds else dates.is_date_name(name):
                    cells = [row[position] for row in file.layout.body.rows]
                    if dates.are_numbered_days([cell for cell in cells if not is_gap(cell)]):
                        found.add(name)
        return found
