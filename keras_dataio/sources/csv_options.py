"""The reading options of `from_csv`."""

from dataclasses import asdict, dataclass
from typing import Any

from keras_dataio.errors import check_choice, check_count

# These are true of one file. Applied to another, they would drop its rows.
_NOT_INHERITED = ("title_rows", "footer_rows", "total_row", "skip_bad_rows")


@dataclass(frozen=True)
class CsvOptions:
    """What the user gave; `None` is inferred."""

    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    quotes: bool | None = None
    title_rows: int | None = None
    footer_rows: int | None = None
    total_row: bool | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: list[str] | dict[str, list[str]] | None = None
    skip_bad_rows: bool | None = None

    def __post_init__(self) -> None:
        for name in ("header", "quotes", "total_row", "dayfirst"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise ValueError(f"`{name}` must be True or False. Received: {name}={value!r}")
        for name in ("title_rows", "footer_rows"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), minimum=0)
        check_choice("decimal", self.decimal, [None, ".", ","])
        mark = self.delimiter
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError(f"`delimiter` must be one ASCII character. Received: {mark!r}")

    def to_inherit(self) -> dict[str, Any]:
        """The options that `like=` passes on to other files."""
        return {key: value for key, value in asdict(self).items() if key not in _NOT_INHERITED}

    def over(self, inherited: dict[str, Any]) -> "CsvOptions":
        return CsvOptions(**inherited | {k: v for k, v in asdict(self).items() if v is not None})
