"""The store in Redis, for many machines: one stream, and each file as a list of parts."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..errors import ConfigError, StoreError
from .store import Position

_PREFIX, _EVENTS, _FIELD = "crossrank:", "crossrank:events", b"post"
_ENTRIES_A_READ, _PART_BYTES, _TIMEOUT_SECONDS, _DRAFT_SECONDS = 64, 4 << 20, 2, 600


class RedisStore:
    """A position is an entry's id."""

    def __init__(self, address: str) -> None:
        try:
            self._redis: Any = redis.Redis.from_url(
                address,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),  # for one that went idle
            )
        except ValueError, TypeError:  # their messages may quote the password
            raise ConfigError("the feedback address is not of the form redis://HOST:PORT") from None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise StoreError(f"Redis cannot be used: {error}") from None

    def append(self, lines: Sequence[bytes]) -> None:
        with self._errors(), self._redis.pipeline(transaction=False) as pipeline:
            for line in lines:
                pipeline.xadd(_EVENTS, {_FIELD: line})
            try:
                pipeline.execute()
            except (
                redis.ResponseError
            ) as error:  # its message starts with the command, and so the event
                raise redis.RedisError(str(error).rpartition("caused error: ")[2]) from None

    def read(self, after: Position) -> Iterator[tuple[list[bytes], Position]]:
        more = True
        while more:
            with self._errors():
                entries = self._redis.xrange(
                    _EVENTS, f"{after[0]}-{after[1] + 1}", count=_ENTRIES_A_READ
                )
            if entries:
                milliseconds, _, number = entries[-1][0].partition(b"-")
                after = int(milliseconds), int(number)
                yield [fields.get(_FIELD, b"") for _, fields in entries], after
            more = len(entries) == _ENTRIES_A_READ

    def flush(self) -> None:
        """That is up to Redis's `appendfsync`."""

    def delete_older(self, than: float) -> None:
        with self._errors():
            self._redis.xtrim(_EVENTS, minid=max(int(1000 * than), 0), approximate=False)

    def save(self, name: str, content: memoryview) -> None:
        """The list's first item names this edition, so that `load` can tell if it is replaced."""
        edition, content = uuid.uuid4().hex, content.cast("B")
        draft = f"{_PREFIX}draft:{edition}"
        with self._errors():
            self._redis.pipeline().rpush(draft, edition).expire(draft, _DRAFT_SECONDS).execute()
            for start in range(0, len(content), _PART_BYTES):
                self._redis.rpushx(draft, content[start : start + _PART_BYTES])
            self._redis.pipeline().rename(draft, _PREFIX + name).persist(_PREFIX + name).execute()

    def load(self, name: str, into: BinaryIO) -> bool:
        with self._errors():
            while (edition := self._redis.lindex(_PREFIX + name, 0)) is not None:
                into.seek(0)
                into.truncate()
                part = 1
                while (content := self._redis.lindex(_PREFIX + name, part)) is not None:
                    into.write(content)
                    part += 1
                if edition == self._redis.lindex(_PREFIX + name, 0):
                    return True
        return False
