"""The source whose row i is the number i."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from keras_dataio.sources.base import Rows, Source, row_list


class Counting(Source):
    """It takes no memory, whatever its size."""

    def __init__(self, size: int) -> None:
        self.name, self._size, self.schema = f"range({size})", size, {"index": pa.uint64()}

    def __len__(self) -> int:
        return self._size

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return dict.fromkeys(columns, pa.array(row_list(rows, self._size).astype(np.uint64)))
