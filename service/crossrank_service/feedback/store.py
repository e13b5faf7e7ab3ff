"""Where events are kept: what a store must do, and the one that an address names."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, Self

from ..errors import ConfigError

Position = tuple[int, int]
"""A place in a store. Its first number is about when the place was written, in milliseconds."""

_HEAD, _MIDDLE = b'{"received":', b',"events":'


class Post(NamedTuple):
    """One body of events, as it came. It names no model, so any version can count it."""

    received: float
    body: bytes

    def line(self) -> bytes:
        """In JSON, a line break can only be white space."""
        one_line = self.body.replace(b"\n", b" ").replace(b"\r", b" ")
        return b"%b%r%b%b}\n" % (_HEAD, self.received, _MIDDLE, one_line)

    @classmethod
    def of_line(cls, line: bytes) -> Self:
        """Raises ValueError, or else has a body that is not JSON, if a crash cut the line short."""
        head, _, rest = line.partition(_MIDDLE)
        return cls(float(head.removeprefix(_HEAD)), rest[:-2])


class Store(Protocol):
    """Lines in one order for all who read, and a few named files. It raises `StoreError`."""

    def append(self, lines: Sequence[bytes]) -> None:
        """Once it returns, they outlive this process. If it raises, some may be there anyway."""

    def read(self, after: Position) -> Iterator[tuple[list[bytes], Position]]:
        """The lines that follow, in blocks, each with the position after it."""

    def flush(self) -> None:
        """Make what this process has appended outlive the machine, if that is up to it."""

    def delete_older(self, than: float) -> None: ...

    def save(self, name: str, content: memoryview) -> None:
        """Replaces the file whole, or not at all."""

    def load(self, name: str, into: BinaryIO) -> bool:
        """False if there is no such file."""


def open_store(address: str, retention: float = math.inf) -> Store:
    if ":/" not in address:
        from .folder import FolderStore

        return FolderStore(Path(address), retention)
    if not address.startswith(("redis://", "rediss://", "unix://")):
        scheme = address.partition(":/")[0][:20]
        raise ConfigError(f"feedback is kept in a folder or at redis://HOST:PORT, not in {scheme}")
    from .streams import RedisStore

    return RedisStore(address)
