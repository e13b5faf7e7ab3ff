"""The model directory: immutable versions, and `CURRENT`, which names the live one.

Readers take no lock. Writers hold the directory's, and change it only by renaming.
"""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..atomic import locked, replace_text, sync
from ..errors import BundleError, suggest
from .manifest import MANIFEST, Manifest, Pause, no_pause

_LOCK, _DRAFT, _DRAFTS_LOCK = ".lock", ".draft-", ".writing-"
_NAME = "%Y%m%d-%H%M%S"


@contextmanager
def _held(file: Path, wait: bool = True) -> Iterator[None]:
    """The file goes with the lock, so that a copy of the directory has none."""
    with locked(file, wait):
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


class ModelDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.current = self.path / "CURRENT"

    def versions(self) -> list[str]:
        """Oldest first."""
        manifests = self.path.glob(f"[!.]*/{MANIFEST}")
        return sorted(manifest.parent.name for manifest in manifests)

    def live(self) -> str | None:
        return self._read("CURRENT") or None

    def bundle(self, version: str | None = None) -> Path:
        """The folder of `version`, or of the live version."""
        version = version or self.live()
        if version is None:
            hint = "promote one of its versions" if self.versions() else "run `crossrank train`"
            if (self.path / MANIFEST).exists():
                hint = "it is one version, so name the folder that holds it"
            raise BundleError(f"{self.path} has no live model: {hint}")
        if Path(version).name != version or not (self.path / version).is_dir():
            raise BundleError(
                f"{self.path} has no version {version!r}{suggest(version, self.versions())}"
            )
        return self.path / version

    def columns(self, pause: Pause = no_pause) -> set[str]:
        """The columns of every version ever written here, deleted ones too."""
        names: set[str] = set()
        with suppress(ValueError):
            names.update(json.loads(self._read("COLUMNS")))
        for version in self.versions():
            pause()
            with suppress(BundleError):  # a damaged version is reported when it is asked for
                names.update(Manifest.read(self.path / version).columns)
        return names

    def check_usable(self) -> None:
        """Refuse a path that holds something other than a model."""
        ours = {"CURRENT", "PREVIOUS", "COLUMNS", "lost+found"}
        if self.path.is_file() or (
            self.path.is_dir()
            and not self.versions()
            and any(each.name not in ours for each in self.path.glob("[!.]*"))
        ):
            raise BundleError(f"{self.path} is not a model directory, nor a new or empty folder")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder in which to write a version. It is deleted unless it is given to `add`."""
        self.check_usable()
        is_new = not self.path.exists()
        folder = self.path / f"{_DRAFT}{(name := uuid.uuid4().hex)}"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with ExitStack() as held:
                with self.lock():
                    self._delete_abandoned_drafts()
                    held.enter_context(self._writing(name))
                    folder.mkdir()
                yield folder
        except OSError as error:
            raise BundleError(f"cannot write a version to {self.path}: {error}") from None
        finally:
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    @contextmanager
    def _writing(self, name: str, wait: bool = True) -> Iterator[None]:
        """Hold a draft's lock, and then delete whatever is left of it."""
        with _held(self.path / f"{_DRAFTS_LOCK}{name}", wait):
            try:
                yield
            finally:
                shutil.rmtree(self.path / f"{_DRAFT}{name}", ignore_errors=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold this around `add`, `promote` and `prune`."""
        with _held(self.path / _LOCK):
            yield
            sync(self.path)

    def add(self, draft: Path) -> str:
        """Make a sealed draft the newest version, and return its name."""
        for path in (*draft.iterdir(), draft):
            sync(path)
        columns = self.columns() | set(Manifest.read(draft).columns)
        replace_text(self.path / "COLUMNS", json.dumps(sorted(columns)))
        when = datetime.now(UTC)
        for version in self.versions():
            with suppress(ValueError):
                taken = datetime.strptime(version, _NAME).replace(tzinfo=UTC)
                when = max(when, taken + timedelta(seconds=1))
        draft.rename(self.path / when.strftime(_NAME))
        sync(self.path)
        return when.strftime(_NAME)

    def promote(self, version: str) -> None:
        Manifest.read(self.bundle(version), verify=no_pause)
        live = self.live()
        if live and live != version:
            replace_text(self.path / "PREVIOUS", f"{live}\n")
        replace_text(self.current, f"{version}\n")

    def prune(self, keep: int) -> None:
        """Delete the oldest versions past `keep`, but not the live, the previous or the newest."""
        versions = self.versions()
        spared = {self.live(), self._read("PREVIOUS"), *versions[-1:]}
        doomed = [each for each in versions if each not in spared][: max(len(versions) - keep, 0)]
        for version in doomed:
            (self.path / version).rename(self.path / f"{_DRAFT}{version}")
        self._delete_abandoned_drafts()

    def _delete_abandoned_drafts(self) -> None:
        for prefix in (_DRAFT, _DRAFTS_LOCK):
            for each in self.path.glob(f"{prefix}*"):
                name = each.name.removeprefix(prefix)
                with suppress(BlockingIOError, PermissionError), self._writing(name, wait=False):
                    pass

    def _read(self, name: str) -> str:
        try:
            return (self.path / name).read_text(encoding="utf-8-sig", errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return ""
