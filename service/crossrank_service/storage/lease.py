"""A lock between machines: an object that its holder keeps rewriting, by conditional writes."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..errors import BucketError
from .bucket import Bucket
from .repeating import repeating

RENEW_SECONDS, ABANDONED_SECONDS = 3, 30


@contextmanager
def leased(bucket: Bucket, key: str) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if the lease is lost. Call it before a write that matters."""
    etag, turn = _acquire(bucket, key), threading.Lock()

    def renew() -> None:
        nonlocal etag
        with turn:
            if not (renewed := bucket.write(key, uuid.uuid4().hex, IfMatch=etag)):
                raise BucketError(f"another writer has taken s3://{bucket.name}/{key}; try again")
            etag = renewed

    def keep() -> None:
        with suppress(BucketError):
            renew()

    try:
        with repeating(RENEW_SECONDS, keep):
            yield renew
    finally:
        with suppress(BucketError):  # it then lapses, or is another's
            renew()
            bucket.delete(key)


def _acquire(bucket: Bucket, key: str) -> str:
    """No two clocks need agree: it is abandoned once this process has seen it unchanged so long."""
    seen, since, condition = None, time.monotonic(), {"IfNoneMatch": "*"}
    while not (etag := bucket.write(key, uuid.uuid4().hex, **condition)):
        time.sleep(0.2)
        condition = {"IfNoneMatch": "*"}
        if (held := bucket.find(key)) != seen:
            seen, since = held, time.monotonic()
        elif held and time.monotonic() - since > ABANDONED_SECONDS:
            condition = {"IfMatch": held.etag}
    return etag
