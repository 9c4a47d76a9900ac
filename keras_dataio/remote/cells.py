"""The remote files that the cells of a column name. They are fetched as their rows are read."""

import contextlib
import dataclasses
import io
from collections.abc import Sequence

from keras_dataio import cache
from keras_dataio.remote.calls import each, run
from keras_dataio.remote.downloads import BY_CONTENTS, Downloader, entry, held
from keras_dataio.remote.store import Version
from keras_dataio.remote.urls import Url, is_url

# The cache folder is gone through once for each such share of its limit that is written.
_STEPS = 16


@dataclasses.dataclass(frozen=True, repr=False)
class Listed(Url):
    """A folder that knows its files' versions, by their paths, which saves asking for each."""

    versions: dict[str, Version | None] = dataclasses.field(default_factory=dict, compare=False)


def target(folder: object, cell: str) -> Url | None:
    """The remote file that a cell names, or `None` for a local one.

    Whoever wrote the data must not choose where requests and credentials go. So a cell stays with
    the bucket or the server of `folder`, which the user has named.
    """
    if not is_url(cell):
        return folder.follow(cell) if isinstance(folder, Url) else None
    url = Url.parse(cell)
    if isinstance(folder, Url) and folder.origin == url.origin:
        login, query = url.login or folder.login, url.query or folder.query
        return dataclasses.replace(folder, path=url.path, login=login, query=query)
    if isinstance(folder, Url) and not folder.host and folder.protocol == url.protocol:
        return url
    raise ValueError(
        f"the data alone cannot send requests to {url.origin}. Allow them with "
        f"`root={url.origin!r}`, or to any place with `root='{url.protocol}://'` in its field."
    )


class SmallFiles:
    """Reads files whole. They are kept until the files in use fill the cache, and then no more."""

    def __init__(self) -> None:
        self._lease = cache.Lease()
        self._versions: dict[str, Version] = {}
        self._room, self._arriving, self._is_full = 0, 0, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SmallFiles, ()

    def read(self, urls: Sequence[Url]) -> list[bytes | None]:
        """`None` for a file that the server does not have."""
        found = {url: self._kept(url, self._known(url)) for url in urls}
        if missing := [url for url, data in found.items() if data is None]:
            downloader = Downloader(missing, self._lease)
            fetched = run(each(lambda url: self._fetch(downloader, url), missing))
            found.update(zip(missing, fetched, strict=True))
        return [found[url] for url in urls]

    def _known(self, url: Url) -> Version | None:
        listed = url.versions.get(url.path) if isinstance(url, Listed) else None
        return self._versions.get(url.text, listed)

    def _kept(self, url: Url, version: Version | None) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            if version and (path := held(url, version, self._lease)):
                return path.read_bytes()
        return None

    async def _fetch(self, downloader: Downloader, url: Url) -> bytes | None:
        try:
            version = known = self._known(url)
            if version is None or str(version.tag).startswith(BY_CONTENTS):
                version = await downloader.version(url)
            if (data := self._kept(url, version)) is None:
                version, data = await self._download(downloader, url, version)
        except (FileNotFoundError, IsADirectoryError):
            return None
        if version != known:
            self._versions[url.text] = version
        return data

    async def _download(
        self, downloader: Downloader, url: Url, version: Version
    ) -> tuple[Version, bytes]:
        if not self._takes(size := version.size or 0):
            file = io.BytesIO()
            return await downloader.download(url, version, file), file.getvalue()
        self._arriving += size
        try:
            copied = await downloader.copy(url, version)
        finally:
            self._arriving -= size
        with cache.explained():  # Or it would pass for a file that the server lacks.
            data = entry(url, copied).read_bytes()
        self._room -= len(data) - size
        return copied, data

    def _takes(self, size: int) -> bool:
        """Evicting what the next epoch needs, to keep what it needs no sooner, gains nothing."""
        if size >= self._room and not self._is_full:
            step = max(cache.size_limit() // _STEPS, size)
            in_use = cache.evict(incoming=self._arriving + step) + self._arriving
            self._room = min(step, cache.size_limit() - in_use)
            self._is_full = self._room < step
        if size > self._room or self._room <= 0:
            return False
        self._room -= size
        return True
