"""The store in a folder, for any number of processes on one machine."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from .. import segments
from ..atomic import locked, sync
from ..errors import StoreError
from .store import Position

_began = lru_cache(1 << 16)(segments.began)


class FolderStore:
    """A position is when its segment began, and an offset there. Only the newest one grows."""

    def __init__(self, path: Path, retention: float) -> None:
        self._path, self._files = path, path / ".state"
        self._retention = retention
        self._unflushed: set[Path] = set()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"the feedback folder cannot be used: {error.strerror}") from None

    def _segments(self) -> list[tuple[int, str]]:
        with suppress(FileNotFoundError):
            names = os.listdir(self._path)  # noqa: PTH208 (it is asked 25 times a second)
            return sorted((start, name) for name in names if (start := _began(name)) is not None)
        return []

    def append(self, lines: Sequence[bytes]) -> None:
        with self._errors():
            self._path.mkdir(parents=True, exist_ok=True)
            with locked(self._path):
                path = self._growing()
                with os.fdopen(segments.open_private(path, os.O_RDWR | os.O_APPEND), "ab") as file:
                    # What a crash or a full disk left is not cut off, as a reader may be past it.
                    size = file.tell()
                    is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
                    file.write(b"".join([b"\n" if is_torn else b"", *lines]))
                self._unflushed.add(path)

    def _growing(self) -> Path:
        now = time.time()
        for start, name in self._segments()[-1:]:
            if not segments.is_due(start, (self._path / name).stat().st_size, now, self._retention):
                return self._path / name
            now = max(now, start + 1)
        self._unflushed.add(self._path)
        return self._path / segments.segment_name(now)

    def read(self, after: Position) -> Iterator[tuple[list[bytes], Position]]:
        with self._errors():
            # They are listed first, so any but the last is complete by the time that it is read.
            for start, name in self._segments():
                if 1000 * start >= after[0]:
                    offset = after[1] if 1000 * start == after[0] else 0
                    for lines, end in segments.whole_lines(self._path / name, offset):
                        yield lines, (1000 * start, end)

    def flush(self) -> None:
        while self._unflushed:
            with self._errors(), suppress(FileNotFoundError):
                sync(self._unflushed.pop())

    def delete_older(self, than: float) -> None:
        with self._errors():
            segments.delete_older(self._path, than)

    def save(self, name: str, content: memoryview) -> None:
        draft = self._files / "draft"
        with self._errors():
            self._files.mkdir(parents=True, exist_ok=True)
            with locked(self._files):
                try:
                    with os.fdopen(
                        segments.open_private(draft, os.O_WRONLY | os.O_TRUNC), "wb"
                    ) as file:
                        file.write(content)
                    sync(draft)
                    draft.replace(self._files / name)
                finally:
                    draft.unlink(missing_ok=True)

    def load(self, name: str, into: BinaryIO) -> bool:
        with self._errors(), suppress(FileNotFoundError), (self._files / name).open("rb") as file:
            shutil.copyfileobj(file, into)
            return True
        return False
