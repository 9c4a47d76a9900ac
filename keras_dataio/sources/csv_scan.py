"""One pass over CSV files: each block's cells under their likeliest reading, and the evidence.

Nearly always the verdict of all rows agrees with each block's guess. Only the blocks where it does
not are read a second time.
"""

import functools
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import cache, files
from keras_dataio.arrays import to_mask
from keras_dataio.progress import Progress
from keras_dataio.sources import cells
from keras_dataio.sources.base import find_part
from keras_dataio.sources.csv_file import TAIL_BYTES, Block, CsvFile
from keras_dataio.sources.csv_options import CsvOptions
from keras_dataio.sources.store import Add, store
from keras_dataio.threads import stream_map, thread_count

Result = TypeVar("Result")

# Each column of a block costs some calls, so wide files get longer blocks.
_BLOCK_BYTES, _MAX_BLOCK_BYTES, _BYTES_PER_COLUMN = 1 << 22, 1 << 24, 1 << 14
_BYTES_IN_FLIGHT = 1 << 25
# Beside its columns, which are named by position, a stored block may mark some of its rows.
_BARE, _STRAY = "bare", "stray"


class _Task(NamedTuple):
    number: int  # Of the block, over all files.
    part: int  # Of the file.
    block: Block


class Scan:
    """The rows of all files. Nothing is read until `run`.

    Args:
        spellings: For each file, that of each column in its order.

    Attributes:
        key: Equal for scans that would give the same.
        evidence: For each file, that of each column in its order.
        parts: The file of each block.
        sizes: The rows in each block.
        skipped: The ragged or misquoted rows that were left out.
    """

    def __init__(
        self,
        csv_files: Sequence[CsvFile],
        spellings: Sequence[Sequence[cells.Spelling]],
        options: CsvOptions,
        in_memory: bool | None,
    ) -> None:
        self._files, self._spellings, self._in_memory = csv_files, spellings, in_memory
        self._stored_bytes = sum(file.text.size for file in csv_files)
        least = _BYTES_PER_COLUMN * csv_files[0].layout.width
        size = min(max(least, _BLOCK_BYTES), _MAX_BLOCK_BYTES, cache.memory_budget() // 16)
        if all(file.text.is_small for file in csv_files):  # One block for each thread.
            size = min(size, max(self._stored_bytes // thread_count() + 1, least))
        self._block_bytes = max(size, TAIL_BYTES)
        self.key = [
            self._block_bytes,
            [options.encoding, options.footer_rows, options.total_row, options.skip_bad_rows],
            [
                [f.text.identity, f.layout.dialect, f.layout.start, f.layout.width]
                for f in csv_files
            ],
            [
                {i: asdict(s) for i, s in enumerate(own) if s != cells.Spelling()}
                for own in spellings
            ],
        ]

    def run(self) -> "Scan":
        self._blocks, notes, self.on_disk = store(
            self.key, self._convert, self._in_memory, self._stored_bytes
        )
        self.evidence = [list(map(cells.Evidence.from_json, own)) for own in notes["evidence"]]
        self.parts: list[int] = notes["parts"]
        self.sizes = [len(block) for block in self._blocks]
        self.skipped: int = notes["skipped"]
        # What each stored column serves: few distinct lists, and an index into them.
        self._readings, self._serves = notes["readings"], notes["serves"]
        return self

    def _convert(self, add: Add) -> dict[str, Any]:
        evidence = [[cells.Evidence() for _ in own] for own in self._spellings]
        readings: dict[tuple[str, ...], int] = {}
        parts, serves, skipped = [], [], 0
        for task, (pieces, bare, bad) in self._each(self._examine, None, "Reading"):
            columns = {str(position): piece.array for position, piece in enumerate(pieces)}
            add(pa.record_batch(columns if bare is None else columns | {_BARE: bare}))
            for total, piece in zip(evidence[task.part], pieces, strict=True):
                total.add(piece.evidence)
            parts.append(task.part)
            serves.append([readings.setdefault(piece.serves, len(readings)) for piece in pieces])
            skipped += bad
        return {
            "evidence": [[column.to_json() for column in own] for own in evidence],
            "readings": list(readings),
            "parts": parts,
            "serves": serves,
            "skipped": skipped,
        }

    def _examine(self, task: _Task) -> tuple[list[cells.Piece], pa.Array | None, int]:
        columns, skipped = self._files[task.part].split(task.block)
        pieces = list(map(cells.examine, columns, self._spellings[task.part]))
        bare = None
        if len(pieces) > 1 and all(piece.evidence.counts["blank"] for piece in pieces):
            blanks = (pc.utf8_is_space(column).fill_null(True) for column in columns)
            bare = functools.reduce(pc.and_, blanks)
            for piece in pieces:  # A spacer says nothing of how a column spells its gaps.
                piece.evidence.counts["blank"] -= bare.true_count
        return pieces, bare, skipped

    def _each(
        self, work: Callable[[_Task], Result], numbers: Collection[int] | None, doing: str
    ) -> Generator[tuple[_Task, Result], None, None]:
        """Reads the files, and works on the blocks with these numbers, or on all."""
        name = files.describe([file.path for file in self._files])
        with Progress(f"{doing} {name!r}", self._stored_bytes, "B") as progress:
            tasks = self._tasks(numbers, progress)
            threads = max(_BYTES_IN_FLIGHT // self._block_bytes, 2)
            with closing(tasks), stream_map(lambda t: (t, work(t)), tasks, threads) as results:
                yield from results

    def _tasks(
        self, numbers: Collection[int] | None, progress: Progress
    ) -> Generator[_Task, None, None]:
        number, last = 0, None if numbers is None else max(numbers, default=-1)
        for part, file in enumerate(self._files):
            if numbers is not None and not any(self.parts[n] == part for n in numbers):
                number += self.parts.count(part)
                continue
            for block in file.blocks(self._block_bytes):
                progress.advance(block.stored)
                if numbers is None or number in numbers:
                    yield _Task(number, part, block)
                if number == last:
                    return
                number += 1

    def bare_rows(self) -> list[pa.Array | None]:
        """For each block, which rows hold only separators, if any may."""
        return [b[_BARE] if b.schema.get_field_index(_BARE) >= 0 else None for b in self._blocks]

    def _holds(self, number: int, position: int, reading: str) -> bool:
        serves = self._readings[self._serves[number][position]]
        return reading in serves or cells.GAPS in serves

    def columns(
        self, wanted: Mapping[str, Sequence[tuple[int, str]]]
    ) -> tuple[dict[str, list[pa.Array]], dict[int, pa.Array]]:
        """The pieces of columns, each given as its position and reading in every file.

        Also gives, by block, the rows with a cell that its reading cannot read.
        """
        pieces: dict[str, list[pa.Array]] = {name: [] for name in wanted}
        redo: dict[int, dict[str, tuple[int, str]]] = {}
        for number, (part, block) in enumerate(zip(self.parts, self._blocks, strict=True)):
            for name, choices in wanted.items():
                position, reading = choices[part]
                piece = block.column(position)
                if not self._holds(number, position, reading):
                    redo.setdefault(number, {})[name] = choices[part]
                elif reading != "text" and isinstance(piece, pa.DictionaryArray):
                    piece = pa.nulls(len(piece))
                pieces[name].append(piece)
        if not redo:
            return pieces, {}

        def reread(task: _Task) -> pa.RecordBatch:
            text, _ = self._files[task.part].split(task.block)
            spellings = self._spellings[task.part]
            found = [
                cells.convert(text[i], way, spellings[i]) for i, way in redo[task.number].values()
            ]
            columns = {str(i): column for i, (column, _) in enumerate(found)}
            return pa.record_batch(columns | {_STRAY: np.any([stray for _, stray in found], 0)})

        def convert(add: Add) -> None:
            for _, block in self._each(reread, redo, "Retyping"):
                add(block)

        in_memory = False if self.on_disk else self._in_memory
        mended = dict(zip(redo, store([self.key, redo], convert, in_memory).blocks, strict=True))
        for number, block in mended.items():
            for name, piece in zip(redo[number], block.columns, strict=False):
                pieces[name][number] = piece
        return pieces, {number: block[_STRAY] for number, block in mended.items()}

    def find(self, choices: Sequence[tuple[int, Sequence[str]]]) -> tuple[str, str] | None:
        """The place and text of a column's first cell that is a stray, or differs between readings.

        `choices` has, for each file, the column's position and the readings to compare.
        """

        def search(task: _Task) -> tuple[int, str] | None:
            position, readings = choices[task.part]
            text = self._files[task.part].split(task.block)[0][position]
            spelling = self._spellings[task.part][position]
            (first, odd), *others = (cells.convert(text, way, spelling) for way in readings)
            if others:
                odd = np.any([to_mask(pc.not_equal(first, other)) for other, _ in others], 0)
            return (int(odd.argmax()), text[int(odd.argmax())].as_py()) if odd.any() else None

        suspects = {
            number
            for number, part in enumerate(self.parts)
            if not all(self._holds(number, choices[part][0], way) for way in choices[part][1])
        }
        with closing(self._each(search, suspects, "Searching")) as results:
            for task, found in results:
                if found:
                    return self._files[task.part].where_row(task.block, found[0]), found[1].strip()
        return None

    def locate(self, row: int) -> str:
        number, row = find_part(self.sizes, row)
        ((task, _),) = self._each(lambda task: None, {number}, "Searching")
        return self._files[task.part].where_row(task.block, row)
