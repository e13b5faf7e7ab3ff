"""An encoded side table that a server's workers share.

The first worker to need one has a child process build it, which keeps the reading out of every
worker's memory and interpreter lock. The others wait, and map the same files.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..atomic import locked
from ..errors import CrossrankError, DataError
from ..model.version import ModelVersion
from .encoded import AS_READ, TITLES, EncodedTable, Role
from .settling import Settling


class TableCache:
    def __init__(self, role: Role, file: Path, shared: Path, as_json: bool) -> None:
        self._as_json = as_json
        self.role, self._file, self._folder = role, file, shared / role
        self.settling = Settling(file)
        self._opened: dict[str, tuple[Path, EncodedTable]] = {}
        """By version."""

    def open(self, version: ModelVersion) -> tuple[EncodedTable, str | None]:
        """The file's rows; or the last good file's, with the reason if this one was refused."""
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder):
            built = [each for each in self._built() if (each / AS_READ).exists()]
            # Its own, as a file that is good for one version may not be for another.
            last_good = max(built, key=lambda each: _version_of(each) == version.name, default=None)
            if not (self._opened or last_good):
                self.settling.await_the_writer()
            refusal = None
            if (state := self.settling.settled()) is not None:
                edition = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
                try:
                    return self._open(edition, self._file, version, state), None
                except DataError as error:
                    refusal = str(error) if state == self.settling.state() else None
            if not last_good:
                raise DataError(refusal or f"{self._file} is still being written")
            edition = last_good.name.partition(".")[0]
            return self._open(edition, last_good / AS_READ, version, None), refusal

    def keep_only(self, versions: Collection[str]) -> None:
        self._opened = {name: each for name, each in self._opened.items() if name in versions}
        self._folder.mkdir(exist_ok=True)
        with suppress(OSError), locked(self._folder, wait=False):
            for folder in self._built():
                if _version_of(folder) not in versions:
                    shutil.rmtree(folder)

    def _built(self) -> list[Path]:
        return list(self._folder.glob("[!.]*"))

    def _open(
        self, edition: str, source: Path, version: ModelVersion, state: Hashable | None
    ) -> EncodedTable:
        """`state` is the file's, which must last until it has been read."""
        folder = self._folder / f"{edition}.{version.precision}.{version.name}"
        if not (folder / AS_READ).exists():
            self._build(folder, source, version, state)
        elif (opened := self._opened.get(version.name)) and opened[0] == folder:
            return opened[1]
        try:
            self._opened[version.name] = folder, EncodedTable(folder)
        except FileNotFoundError:  # something has cleaned a part of it away
            self._build(folder, source, version, state)
            self._opened[version.name] = folder, EncodedTable(folder)
        return self._opened[version.name][1]

    def _build(
        self, folder: Path, source: Path, version: ModelVersion, state: Hashable | None
    ) -> None:
        draft = self._folder / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        precision = "" if version.predictor.is_on_device else version.precision
        command: list[str | Path] = [sys.executable, "-P", "-m", __name__, self.role]
        command += ["json" * self._as_json, precision, source, version.folder, draft]
        built = subprocess.run(command, capture_output=True, errors="replace", check=False)
        if built.returncode or state not in (None, self.settling.state()):
            shutil.rmtree(draft)
            cause = built.stderr.strip().rpartition("\n")[2] or f"status {built.returncode}"
            raise DataError(f"the {TITLES[self.role]} {self._file} cannot be used: {cause}")
        for older in self._built():
            if _version_of(older) == version.name:
                shutil.rmtree(older)
        draft.rename(folder)


def _version_of(folder: Path) -> str:
    return folder.name.split(".", 2)[-1]


def _build(
    role: Any, as_json: str, precision: Any, source: Path, bundle: Path, folder: Path
) -> None:
    import pyarrow as pa

    from .builder import build

    os.nice(5)
    items = (
        pa.ipc.open_file(pa.memory_map(os.fsencode(source))).read_all()
        if source.name == AS_READ
        else source
    )
    try:
        version = ModelVersion(bundle, "cpu", precision or "fp32")
        predictor = version.predictor if precision else None
        build(items, role, version.manifest.signature, predictor, folder, bool(as_json))
    except (CrossrankError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _build(sys.argv[1], sys.argv[2], sys.argv[3], *map(Path, sys.argv[4:]))
