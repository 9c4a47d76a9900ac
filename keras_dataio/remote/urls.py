"""URLs, how messages show them, and fsspec's file system for one."""

import dataclasses
import os
import posixpath
import re
import urllib.parse
from pathlib import PurePosixPath
from typing import Any

_URL = re.compile(r"([a-z][a-z0-9+.:-]+)://", re.IGNORECASE)
_COLLAPSED = re.compile(r"(s3|gs|https?):[/\\](?!/)")
_WEB = ("http", "https")
_ALIASES = {"s3a": "s3", "gcs": "gs"}
_EXTRAS = {"s3": "keras_dataio[s3]", "gs": "keras_dataio[gcs]"} | dict.fromkeys(_WEB, "aiohttp")
# These differ each time that a URL is signed, and do not say which file it is.
_SIGNATURE = re.compile(
    r"(?i)(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|awsaccesskeyid|googleaccessid)="
)
_QUOTED_ALREADY = "%/:@!$&'()*+,;=?[]"
_VARIABLES = ("AWS_", "GOOGLE_")

# By process and protocol. fsspec's own cache would have a forked child close the connections that
# it shares with its parent, which then waits on them in vain.
_systems: dict[tuple[int, str], dict[str, Any]] = {}


def is_url(path: object) -> bool:
    """Whether it has a protocol. A URL that `pathlib` has turned into a local path raises."""
    if _COLLAPSED.match(text := str(path)):
        raise ValueError(
            f"{redacted(text)!r} looks like a URL that has lost a slash, as `pathlib.Path` makes "
            "it. Pass the URL as a string."
        )
    return _URL.match(text) is not None


def filesystem(url: object, **options: Any) -> tuple[Any, str]:
    """fsspec's file system, as the user has configured it by now, and the URL's path in it.

    It remembers no listings, so it sees what others have written since.
    """
    import fsspec.config

    protocol = str(url).partition("://")[0].lower()
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        if not (extra := _EXTRAS.get(_ALIASES.get(protocol, protocol))):
            raise
        raise ImportError(f"{protocol}:// paths need `pip install {extra}`.") from error
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_VARIABLES)}
    known = _systems.setdefault((os.getpid(), protocol), {})
    key = repr((kind, options, fsspec.config.conf, variables))
    if (system := known.get(key)) is None:
        system = known[key] = kind(use_listings_cache=False, skip_instance_cache=True, **options)
    return system, system._strip_protocol(str(url))


def forget_credentials(protocol: str) -> None:
    """They are looked up again at the next opening, since the user may have signed in by then."""
    _systems.pop((os.getpid(), protocol), None)


def redacted(text: str) -> str:
    """Any text, without the users, passwords and queries of the URLs in it."""
    return re.sub(r"\?[^\s'\"]+", "", re.sub(r"(:/+)[^\s/]*(:(?!\d+/)\S*)?@", r"\1", text))


@dataclasses.dataclass(frozen=True, repr=False)
class Url:
    """A file or a folder. `str` and `repr` leave out its secrets, and `text` has them.

    Attributes:
        host: The bucket, or the server with its port.
        path: Without a first slash. Only on the web is it percent-encoded.
        login: `user:password@`, if there is one.
    """

    protocol: str
    host: str
    path: str
    login: str = ""
    query: str = ""

    @classmethod
    def parse(cls, url: object) -> "Url":
        protocol, _, rest = str(url).partition("://")
        protocol = _ALIASES.get(protocol.lower(), protocol.lower())
        if protocol not in _EXTRAS:
            raise ValueError(f"{protocol}:// is not read. Use s3://, gs://, https:// or a path.")
        if protocol in _WEB:
            rest, _, query = rest.partition("#")[0].partition("?")
            place, _, path = rest.partition("/")
            login, at, host = place.rpartition("@")
            if re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", host):
                path, query = (urllib.parse.quote(own, _QUOTED_ALREADY) for own in (path, query))
                return cls(protocol, host.lower(), path, login + at, query)
            raise ValueError(f"The {protocol}:// URL has a bad port, or an unquoted password.")
        bucket, _, path = rest.partition("/")
        if "@" in bucket or ":" in bucket:
            raise ValueError(
                f"{protocol}:// is followed by a bucket's name alone. Credentials and endpoints go "
                "in the environment, or in fsspec's configuration."
            )
        return cls(protocol, bucket, path)

    @property
    def is_web(self) -> bool:
        return self.protocol in _WEB

    @property
    def origin(self) -> str:
        return f"{self.protocol}://{self.host}"

    @property
    def text(self) -> str:
        query = self.query and "?" + self.query
        return f"{self.protocol}://{self.login}{self.host}/{self.path}{query}"

    @property
    def key(self) -> list[str]:
        """What tells this file from others."""
        return [str(self), *(own for own in self.query.split("&") if not _SIGNATURE.match(own))]

    @property
    def names(self) -> PurePosixPath:
        """The path as its owner spelled it."""
        return PurePosixPath(urllib.parse.unquote(self.path) if self.is_web else self.path)

    @property
    def parent(self) -> "Url":
        return dataclasses.replace(self, path=self.path.rpartition("/")[0], query="")

    def __truediv__(self, names: str) -> "Url":
        below = urllib.parse.quote(names, "/=*") if self.is_web else names
        folder = self.path and self.path.removesuffix("/") + "/"
        return dataclasses.replace(self, path=folder + below)

    def follow(self, path: str) -> "Url":
        """Where a relative path, which may hold `..`, leads from this folder."""
        joined = posixpath.normpath((self / path).path)
        if not self.host:
            raise ValueError(f"with `root={self.origin!r}`, each path must be a whole URL.")
        if path.startswith("/") or joined.split("/")[0] == "..":
            raise ValueError(f"the path is not within {self.origin}. Name its folder in `root=`.")
        return dataclasses.replace(self, path=joined)

    def __str__(self) -> str:
        return f"{self.origin}/{self.path}"

    def __repr__(self) -> str:
        return repr(str(self))
