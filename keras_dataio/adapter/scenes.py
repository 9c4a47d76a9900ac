"""Encodes an image column together with its masks and boxes, and keeps what was costly."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from keras_dataio import arrays, order, threads, workers
from keras_dataio.adapter import scan
from keras_dataio.fields import Boxes, Field, Image, windows
from keras_dataio.fields.base import MAIN
from keras_dataio.fields.boxes import BoxClasses
from keras_dataio.fields.visual import Frame, Framed
from keras_dataio.locks import Lock
from keras_dataio.sources.base import Source, located

Arrays = dict[str, np.ndarray]

_BYTES_PER_KEPT_OBJECT = 400
_MIN_SHARED_BYTES = 1 << 19


def image_of(name: str, fields: Mapping[str, Field]) -> str | None:
    """The image column whose crop a column follows, which may be itself."""
    field = fields[name]
    if isinstance(field, BoxClasses):
        return image_of(field.boxes, fields)
    return name if isinstance(field, Image) else getattr(field, "image", None)


class Scene:
    """One image column, and those that follow it.

    Where the crop is fixed it keeps the finished rows, and else the decoded images and masks.
    Either gives the same pixels as the files, and is kept only if all rows fit the budget.

    Args:
        budget: In bytes.
    """

    def __init__(
        self, source: Source, image: str, fields: Mapping[str, Any], seed: int, budget: float
    ) -> None:
        self._source, self._image, self._seed = source, image, seed
        self._fields = {
            name: own for name, own in fields.items() if image_of(name, fields) == image
        }
        self._field: Image = fields[image]
        self._has_files = source.schema.get(image) == arrays.BYTES
        self._room = budget if self._has_files else 0
        self._finished: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # With which rows are done.
        self._loaded: dict[str, dict[int, Any]] = {name: {} for name in self._fields}
        self._met = {name: np.zeros(2) for name in self._fields}  # The rows and bytes loaded.
        self._held = 0
        self._lock, self._budget = Lock(), budget

    def __reduce__(self) -> Any:
        """Without what is kept."""
        return Scene, (self._source, self._image, self._fields, self._seed, self._budget)

    def encode(
        self,
        rows: np.ndarray,
        names: Collection[str],
        epoch: int | None,
        keeps: bool,
        places: np.ndarray | None,
    ) -> Arrays:
        """See `Encoder.take`."""
        if workers.is_worker():  # Each would keep its own copy, and most live for one epoch.
            keeps = False
            workers.quiet_opencv()
        if epoch is not None and self._field.crop == "random":
            numbers = rows if places is None else places
            draws = order.draws(self._seed, epoch, numbers, windows.DRAWS).tolist()
            return self._make(rows, names, draws, keeps)
        if not (keeps and self._can_keep_finished(names)):
            return self._make(rows, names, None, keeps)
        finished = {name: self._finished[name] for name in names}
        new = rows[~np.all([done[rows] for _, done in finished.values()], axis=0)]
        if len(new):
            made = self._make(new, names, None, keeps=False)
            for name, (values, done) in finished.items():
                values[new] = made[name]
                done[new] = True
            if len(new) == len(rows):
                return made
        return {name: _taken(values, rows) for name, (values, _) in finished.items()}

    def _can_keep_finished(self, names: Collection[str]) -> bool:
        count = len(self._source)
        with self._lock:
            specs = {n: self._fields[n].specs[MAIN] for n in names if n not in self._finished}
            size = count * sum(spec.row_bytes for spec in specs.values())
            if size > self._room - self._held:
                return False
            self._room -= size
            for name, (shape, dtype) in specs.items():
                self._finished[name] = (np.empty((count, *shape), dtype), np.zeros(count, bool))
            return True

    def _make(self, rows: np.ndarray, names: Collection[str], draws: Any, keeps: bool) -> Arrays:
        """A block among many has a thread to itself. A lone one, as from indexing, shares them."""
        pixels = len(rows) * self._field.specs[MAIN].row_bytes
        is_alone = self._has_files and not (threads.is_ours() or workers.is_worker())
        count = (
            min(threads.thread_count(), len(rows), pixels // _MIN_SHARED_BYTES) if is_alone else 1
        )
        if count < 2:
            return self._make_part(rows, names, draws, keeps)
        made = threads.parallel_map(
            lambda part: self._make_part(rows[part], names, draws and draws[part], keeps),
            (slice(len(rows) * n // count, len(rows) * (n + 1) // count) for n in range(count)),
        )
        return {name: np.concatenate([own[name] for own in made]) for name in made[0]}

    def _make_part(
        self, rows: np.ndarray, names: Collection[str], draws: Any, keeps: bool
    ) -> Arrays:
        fields = self._fields
        classes = [name for name in names if isinstance(fields[name], BoxClasses)]
        visual = dict.fromkeys([self._image, *(getattr(fields[n], "boxes", n) for n in names)])
        frames: list[Frame] = []
        made: Arrays = {}
        prepared = {}
        for name in visual:
            kept, field = self._loaded[name], fields[name]
            is_new = np.array([row not in kept for row in rows.tolist()])
            prepared[name] = self._prepare(name, rows[is_new])
            is_plain = len(visual) == 1 and is_new.all()
            if is_plain and (whole := field.at_once(prepared[name])) is not None:
                return {name: whole}
            loaded = self._load(name, rows, is_new, iter(prepared[name]), keeps)
            if name == self._image:
                framed = self._framed(loaded, draws, frames)
            else:
                framed = zip(loaded, frames, strict=True)
            with located(self._source, name, rows):
                made[name] = field.encode(Framed(len(rows), framed))[MAIN]
        for name in classes:
            boxes, own = fields[name].boxes, self._prepare(name, rows)
            with located(self._source, name, rows):
                made[name] = fields[name].encode((own, prepared[boxes], made[boxes]))[MAIN]
        return made

    def _prepare(self, name: str, rows: np.ndarray) -> Any:
        return (
            scan.prepare(self._source, {name: self._fields[name]}, rows)[name] if len(rows) else ()
        )

    def _framed(
        self, pictures: Iterator[Any], draws: Any, frames: list[Frame]
    ) -> Iterator[tuple[Any, Frame]]:
        """Also notes each frame in `frames`."""
        for place, picture in enumerate(pictures):
            frames.append(self._field.frame(picture.size, draws and draws[place]))
            yield picture, frames[-1]

    def _load(
        self, name: str, rows: np.ndarray, is_new: np.ndarray, items: Iterator[Any], keeps: bool
    ) -> Iterator[Any]:
        field, kept = self._fields[name], self._loaded[name]
        keeps = keeps and self._room > 0 and not isinstance(field, Boxes)
        for row, new in zip(rows.tolist(), is_new.tolist(), strict=True):
            loaded = field.load(next(items)) if new else kept[row]
            if (
                new
                and keeps
                and self._has_room(name, loaded.pixels.nbytes + _BYTES_PER_KEPT_OBJECT)
            ):
                kept[row] = loaded
            yield loaded

    def _has_room(self, name: str, size: int) -> bool:
        """Judges by the rows so far whether all will fit, and if so takes the room for one."""
        with self._lock:
            self._met[name] += (1, size)
            whole = len(self._source) * sum(total / n for n, total in self._met.values() if n)
            fits = bool(max(whole, self._held + size) <= self._room)
            self._held += size * fits
            return fits


def _taken(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    out = arrays.aligned_empty((len(rows), *values.shape[1:]), values.dtype)
    return values.take(rows, 0, out, "clip")  # The checking mode would copy twice.
