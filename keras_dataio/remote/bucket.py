"""S3 and Google Cloud Storage, through the coroutines of s3fs and gcsfs."""

import base64
import hashlib
from collections.abc import Callable
from typing import Any

from keras_dataio.remote.calls import AT_ONCE, Changed, status_of
from keras_dataio.remote.store import Listing, Store, Version
from keras_dataio.remote.urls import Url, filesystem


class Bucket(Store):
    def __init__(self, protocol: str) -> None:
        import fsspec.config

        self._root = f"{protocol}://"
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        more = {"config_kwargs": {"max_pool_connections": 2 * AT_ONCE, **own}}
        self._options = more if protocol == "s3" else {}
        self._system, _ = filesystem(self._root, **self._options)

    async def _call(self, method: str, url: Url, **options: Any) -> Any:
        path = f"{url.host}/{url.path}"
        try:
            return await getattr(self._system, method)(path, **options)
        except Exception as error:
            if type(error).__name__ != "NoCredentialsError":
                raise
        # The bucket may be public. gcsfs tries that by itself.
        self._system, _ = filesystem(self._root, anon=True, **self._options)
        return await getattr(self._system, method)(path, **options)

    async def version(self, url: Url) -> Version | None:
        if not url.path or url.path.endswith("/"):
            return None
        about = await self._call("_info", url)
        return _version(about) if about["type"] == "file" else None

    async def listing(self, folder: Url, deep: bool) -> Listing:
        found = await self._call("_find" if deep else "_ls", folder, detail=True)
        start = f"{folder.host}/{(folder / '').path}"
        inside: Listing = {}
        for about in found.values() if deep else found:
            if not about["name"].startswith(start) or not (name := about["name"][len(start) :]):
                continue
            # Consoles make an empty object whose name ends in a slash for each folder.
            if about["type"] == "file" and not name.endswith("/"):
                inside[name] = _version(about)
            elif not deep:
                inside[name.removesuffix("/") + "/"] = None
        return inside

    async def start(self, url: Url, count: int) -> bytes:
        return bytes(await self._call("_cat_file", url, start=0, end=count))

    async def part(self, url: Url, version: Version, start: int, end: int) -> bytes:
        try:
            data: bytes = await self._call("_cat_file", url, start=start, end=end)
        except Exception as error:
            if status_of(error) == 416:  # It has shrunk.
                raise Changed from None
            raise
        if len(data) != end - start:
            await self.confirm(url, version)
            raise ConnectionError(f"{len(data)} bytes came in place of {end - start}")
        return data

    async def whole(self, url: Url, version: Version, write: Callable[[bytes], object]) -> bool:
        if version.size is None:
            data = await self._call("_cat_file", url)
        else:  # With a range, s3fs does not ask for the size again.
            data = await self.part(url, version, 0, version.size) if version.size else b""
        # Most tags are the MD5, which saves a request.
        if hashlib.md5(data, usedforsecurity=False).hexdigest() != version.tag:
            await self.confirm(url, version)
        write(data)
        return True

    async def confirm(self, url: Url, version: Version) -> None:
        if await self.version(url) != version:
            raise Changed

    async def next_version(self, url: Url) -> Version:
        if (version := await self.version(url)) is None:
            raise FileNotFoundError
        return version


def _version(about: dict[str, Any]) -> Version:
    checksum = base64.b64decode(about.get("md5Hash", "")).hex()
    tag = about.get("ETag", "").strip('"') or checksum or about.get("generation")
    if about.get("contentEncoding") == "gzip":  # Google unpacks it, and ignores ranges.
        return Version(tag)
    return Version(tag, about["size"], tag is not None)
