"""Where compiled kernels are kept between runs.

numba's own cache watches only the file that a kernel is in, although a kernel holds copies of the
kernels and constants that it uses. Here the folder is named for every source file of the package,
so an edit or an upgrade never meets stale code. With nowhere to write, nothing is kept.

This builds on numba's private cache classes, which is why `pyproject.toml` bounds numba closely.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching

_SERVICE, _SEALED = Path(__file__).parents[1], "sealed"


def attach_cache(dispatcher: Any) -> None:
    if _folder_of(dispatcher.py_func):
        dispatcher._cache = _Cache(dispatcher.py_func)


def seal() -> None:
    """The service's kernels have been compiled ahead: use their folder even if it is read-only."""
    if folder := _folder(_SERVICE):
        (folder / _SEALED).touch()
        for path in (folder, *folder.iterdir()):
            path.chmod(path.stat().st_mode | 0o044)


def _folder_of(function: Any) -> Path | None:
    package = sys.modules[function.__module__.partition(".")[0]]
    return _folder(Path(package.__path__[0]))


@cache
def _folder(package: Path) -> Path | None:
    digest = hashlib.sha256()
    for root in sorted({_SERVICE, package}):
        for source in sorted(root.rglob("*.py")):
            digest.update(hashlib.sha256(source.read_bytes()).digest())
    for home in _homes(package):
        folder = home / f"kernels-{digest.hexdigest()[:20]}"
        with suppress(OSError):
            if (folder / _SEALED).exists():
                return folder
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _homes(package: Path) -> Iterator[Path]:
    """The folders to try, best first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen)
    yield package / "__pycache__"
    with suppress(RuntimeError):  # this user has no home
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "crossrank"
    with suppress(OSError):
        own = Path(tempfile.gettempdir(), f"crossrank-kernels-{os.getuid()}")
        own.mkdir(mode=0o700, exist_ok=True)
        # A cached kernel is code, so a folder that anyone else could write to is never read.
        status = own.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield own


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        self._function = function

    @classmethod
    def from_function(cls, function: Any, _: str) -> _Locator:
        return cls(function)

    def get_cache_path(self) -> str:
        return str(_folder_of(self._function))

    def get_source_stamp(self) -> str:
        return "in the folder's name"

    def get_disambiguator(self) -> str:
        return str(self._function.__module__)


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next start its time, and nothing else
            super().save_overload(signature, compiled)
