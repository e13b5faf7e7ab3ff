"""An encoded side table that a server's workers share.

The first worker to need one has a child process build it, which keeps the reading out of every
worker's memory and interpreter lock. The others wait, and map the same files.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Hashable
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
        self._opened: tuple[Path, EncodedTable] | None = None

    def open(self, version: ModelVersion, is_start: bool) -> tuple[EncodedTable, str | None]:
        """The file's rows; or the last good file's, with the reason if this one was refused."""
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder):
            last_good = next(self._folder.glob(f"[!.]*/{AS_READ}"), None)
            if is_start and not last_good:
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
            edition = last_good.parent.name.partition(".")[0]
            return self._open(edition, last_good, version, None), refusal

    def _open(
        self, edition: str, source: Path, version: ModelVersion, state: Hashable | None
    ) -> EncodedTable:
        """`state` is the file's, which must last until it has been read."""
        folder = self._folder / f"{edition}.{version.name}.{version.precision}"
        if self._opened and self._opened[0] == folder and (folder / AS_READ).exists():
            return self._opened[1]
        with suppress(FileNotFoundError):
            self._opened = folder, EncodedTable(folder)
            if (folder / AS_READ).exists():
                return self._opened[1]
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
        for older in self._folder.glob("[!.]*"):
            shutil.rmtree(older)
        draft.rename(folder)
        self._opened = folder, EncodedTable(folder)
        return self._opened[1]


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
