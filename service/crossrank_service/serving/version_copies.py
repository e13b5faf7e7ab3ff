"""A server's own copies of the versions that it serves.

Workers share a version's tables by mapping its files. A mapped file that is overwritten changes
scores, and one that is cut short kills the process, so they never map the user's.
"""

import logging
import shutil
from collections.abc import Collection
from pathlib import Path

from ..atomic import locked
from ..errors import BundleError
from ..model.directory import ModelDirectory
from ..model.manifest import CHUNK_BYTES, Pause, is_whole
from ..model.version import ModelVersion
from .logs import log
from .settings import Settings


class VersionCopies:
    def __init__(self, settings: Settings, shared: Path) -> None:
        self._settings, self._folder = settings, shared / "versions"
        self._directory = ModelDirectory(settings.model)

    def open(self, name: str | None, is_proven: bool, pause: Pause) -> ModelVersion:
        """A copy that does not open is made afresh next time, unless it `is_proven` by a fellow."""
        choices = self._settings.provider, self._settings.precision
        try:
            if not (name and Path(name).name == name and is_whole(copy := self._folder / name)):
                source = self._directory.bundle(name)
                if not self._copy(source, copy := self._folder / source.name, pause):
                    return ModelVersion(source, *choices, pause, mapped=False)
        except OSError as error:
            raise BundleError(f"version {name} cannot be opened: {error}") from None
        try:
            return ModelVersion(copy, *choices, pause)
        except BundleError:
            if not is_proven:
                shutil.rmtree(copy, ignore_errors=True)
            raise

    def _copy(self, source: Path, copy: Path, pause: Pause) -> bool:
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder):
            if is_whole(copy):
                return True
            if not is_whole(source):
                return False  # opening it will tell what it lacks
            files = [each for each in source.iterdir() if each.is_file()]
            shutil.rmtree(copy, ignore_errors=True)
            shutil.rmtree(draft := self._folder / ".draft", ignore_errors=True)
            if sum(each.stat().st_size for each in files) >= shutil.disk_usage(self._folder).free:
                log("no room under TMPDIR, so each worker holds the version", logging.WARNING)
                return False
            draft.mkdir()
            for file in files:
                with file.open("rb", 0) as old, (draft / file.name).open("wb") as new:
                    while chunk := old.read(CHUNK_BYTES):
                        new.write(chunk)
                        pause()
            draft.rename(copy)
        return True

    def keep_only(self, names: Collection[str]) -> None:
        for copy in self._folder.glob("[!.]*"):
            if copy.name not in names:
                shutil.rmtree(copy, ignore_errors=True)
