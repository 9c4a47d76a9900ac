"""What a bucket and a web server both offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from keras_dataio.remote.urls import Url


class Version(NamedTuple):
    """What is known of a file without reading it.

    Attributes:
        tag: Differs whenever the contents do. `None` if the server cannot promise that.
        size: `None` if it is unknown, or if the bytes are packed on their way.
        has_ranges: Whether it can be read in parts, which takes a tag and a size.
    """

    tag: str | None = None
    size: int | None = None
    has_ranges: bool = False


# Paths within a folder, each with its version if the listing gives it. A folder's ends in a slash.
Listing = dict[str, Version | None]


class Store(ABC):
    """Each method makes one attempt. Those that take a version raise `Changed` at another."""

    @abstractmethod
    async def version(self, url: Url) -> Version | None:
        """`None` for a folder."""

    @abstractmethod
    async def listing(self, folder: Url, deep: bool) -> Listing:
        """With `deep` it may give the files of the subfolders in their place."""

    @abstractmethod
    async def start(self, url: Url, count: int) -> bytes:
        """Up to `count` bytes of a file that is not empty."""

    @abstractmethod
    async def part(self, url: Url, version: Version, start: int, end: int) -> bytes: ...

    @abstractmethod
    async def whole(self, url: Url, version: Version, write: Callable[[bytes], object]) -> bool:
        """Returns whether an early end would have been noticed."""

    @abstractmethod
    async def confirm(self, url: Url, version: Version) -> None:
        """After the last part, makes sure that all were of `version`."""

    @abstractmethod
    async def next_version(self, url: Url) -> Version:
        """What to try after `Changed`."""
