"""An encoded side table that a server's workers share.

The first worker to need one has a child process build it, which keeps the reading out of every
worker's memory and interpreter lock. The others wait, and map the same files.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..atomic import locked, stamp
from ..errors import CrossrankError, DataError
from ..model.version import ModelVersion
from .encoded import AS_READ, TITLES, EncodedTable, Role


class TableCache:
    def __init__(self, role: Role, file: Path, shared: Path, as_json: bool) -> None:
        self._as_json = as_json
        self.role, self._file, self._folder = role, file, shared / role
        self._folder.mkdir(exist_ok=True)
        self._opened: tuple[Path, EncodedTable] | None = None
        self._refused: Path | None = None

    def open(self, version: ModelVersion) -> tuple[EncodedTable, str | None]:
        """The file's rows; or the last good file's, with the reason if that is news."""
        with locked(self._folder):
            edition = hashlib.sha256(repr(stamp(self._file)).encode()).hexdigest()[:16]
            wanted = self._folder / f"{edition}.{version.name}.{version.precision}"
            last_good = next(self._folder.glob(f"[!.]*/{AS_READ}"), None)
            refusal = None
            if wanted != self._refused or not last_good:
                try:
                    return self._open(wanted, self._file, version), None
                except DataError as error:
                    if not last_good:
                        raise
                    self._refused, refusal = wanted, str(error)
            edition = last_good.parent.name.partition(".")[0]
            return self._open(
                self._folder / f"{edition}.{version.name}.{version.precision}", last_good, version
            ), refusal

    def _open(self, folder: Path, source: Path, version: ModelVersion) -> EncodedTable:
        if self._opened and self._opened[0] == folder:
            return self._opened[1]
        if not folder.exists():
            draft = self._folder / ".draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            command = [
                sys.executable,
                "-P",
                "-m",
                __name__,
                self.role,
                "json" * self._as_json,
                "" if version.predictor.is_on_device else version.precision,
                source,
                version.folder,
                draft,
            ]
            built = subprocess.run(command, capture_output=True, errors="replace", check=False)  # type: ignore[arg-type]
            if built.returncode:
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
