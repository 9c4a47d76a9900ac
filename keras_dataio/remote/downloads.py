"""Brings files into the cache folder. Each appears whole and of one version, or not at all."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from keras_dataio import cache
from keras_dataio.remote.bucket import Bucket
from keras_dataio.remote.calls import Changed, each, retried
from keras_dataio.remote.store import Store, Version
from keras_dataio.remote.urls import Url
from keras_dataio.remote.web import Web

_PART_BYTES, _PARTS_AT_ONCE = 1 << 23, 16
_MAX_VERSIONS = 3
_POLL_SECONDS = 0.05
# Starts the tag of a file that the server gave none for, so that it is known by its contents.
BY_CONTENTS = "sha256:"


def store_for(url: Url) -> Store:
    if not url.host:
        raise ValueError(f"{url.origin} needs the name of a bucket or a server.")
    return Web(url.protocol) if url.is_web else Bucket(url.protocol)


def entry(url: Url, version: Version) -> Path:
    """The name is a hash, so no URL can lead out of the folder."""
    return cache.entry(["download", url.key, version.tag, version.size])


def held(url: Url, version: Version, lease: cache.Lease) -> Path | None:
    """The copy, if there is one. It stays as long as `lease` does."""
    path = entry(url, version)
    with contextlib.suppress(FileNotFoundError):
        if version.tag and version.size in (path.stat().st_size, None):
            lease.add(path)
            return path
    return None


class Downloader:
    """One round of requests for `urls`.

    Attributes:
        advance: Is told of the bytes as they arrive.
    """

    def __init__(self, urls: Iterable[Url], lease: cache.Lease) -> None:
        # Made outside the event loop, as finding credentials can block.
        by_protocol = {url.protocol: url for url in urls}
        self._stores = {protocol: store_for(url) for protocol, url in by_protocol.items()}
        self._lease, self._slots = lease, asyncio.Semaphore(_PARTS_AT_ONCE)
        self.advance: Callable[[int], None] = lambda amount: None

    async def version(self, url: Url) -> Version:
        found = await retried(url, lambda: self._stores[url.protocol].version(url))
        if found is None:
            raise IsADirectoryError(f"{url} is a folder. Name its files, as in '{url / '*'}'.")
        return found

    async def copy(self, url: Url, version: Version) -> Version:
        """Returns the version of the copy, which is later if the file has changed meanwhile."""
        while not held(url, version, self._lease):
            with cache.drafting(entry(url, version)) as draft:
                if draft is None:
                    await asyncio.sleep(_POLL_SECONDS)
                elif not held(url, version, self._lease):
                    return await self._publish(url, version, draft)
        return version

    async def _publish(self, url: Url, version: Version, draft: Path) -> Version:
        with cache.explained():
            file = draft.open("wb", buffering=0)
        with file:
            version = await self.download(url, version, file)
            with cache.explained():
                await asyncio.to_thread(os.fsync, file.fileno())
        self._lease.add(path := entry(url, version))
        if not held(url, version, self._lease):  # Contents may have been seen before.
            with cache.explained():
                draft.replace(path)
        return version

    async def download(self, url: Url, version: Version, file: IO[bytes]) -> Version:
        """As `copy`, into `file`."""
        store = self._stores[url.protocol]
        for _ in range(_MAX_VERSIONS):
            try:
                if version.has_ranges and (version.size or 0) > _PART_BYTES:
                    return await self._in_parts(store, url, version, file)
                return await self._at_once(store, url, version, file)
            except Changed:
                version = await retried(url, lambda: store.next_version(url))
        raise OSError(f"{url} keeps changing while it is fetched. Wait until it is written.")

    async def _in_parts(self, store: Store, url: Url, version: Version, file: IO[bytes]) -> Version:
        size = version.size or 0

        async def fetch(start: int) -> None:
            end = min(start + _PART_BYTES, size)
            async with self._slots:
                data = await retried(url, lambda: store.part(url, version, start, end))
            file.seek(start)
            self._write(file, data)

        file.truncate(0)
        await each(fetch, range(0, size, _PART_BYTES))
        await retried(url, lambda: store.confirm(url, version))
        return version

    async def _at_once(self, store: Store, url: Url, version: Version, file: IO[bytes]) -> Version:
        seen: set[str] = set()

        async def fetch() -> str:
            digest = hashlib.sha256()

            def write(data: bytes) -> None:
                digest.update(data)
                self._write(file, data)

            file.truncate(file.seek(0))
            is_whole = await store.whole(url, version, write)
            if version.tag and version.size is not None:
                is_whole = file.tell() == version.size
            # A server that just hangs up at the end is believed when it has sent the same twice.
            elif digest.hexdigest() in seen:
                is_whole = True
            seen.add(digest.hexdigest())
            if not is_whole:
                raise ConnectionError("the file may have been cut short")
            return digest.hexdigest()

        digest = await retried(url, fetch)
        return version if version.tag else Version(BY_CONTENTS + digest, file.tell())

    def _write(self, file: IO[bytes], data: bytes) -> None:
        rest = memoryview(data)
        with cache.explained():
            while rest:
                rest = rest[file.write(rest) :]
        self.advance(len(data))
