"""The model directory: immutable versions, `CURRENT`, which names the live one, and `ROLLOUT`.

Readers take no lock. Writers hold the directory's, and change it only by renaming.
"""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ..atomic import locked, replace_text, sync
from ..errors import BundleError, ConfigError, suggest
from ..storage.addresses import in_a_bucket, spelled
from ..storage.scratch import process_folder
from .bucket_copy import PINNED, POINTERS, VERSION_NAME, BucketCopy, as_text
from .manifest import MANIFEST, Manifest, Pause, no_pause
from .rollout import ROLLOUT, Trials

_LOCK, _DRAFT, _DRAFTS_LOCK = ".lock", ".draft-", ".writing-"
_NAME = "%Y%m%d-%H%M%S"
_PIN_SECONDS = 86_400


@cache
def _copy_of(remote: str) -> BucketCopy:
    return BucketCopy(remote, process_folder() / uuid.uuid4().hex)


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
        """Of one in a bucket, it sees what was there when it was made or last locked."""
        self.address, remote = spelled(path), in_a_bucket(path)
        self._copy = _copy_of(remote) if remote else None
        self.path = self._copy.folder if self._copy else Path(path)
        self.current = self.path / "CURRENT"
        if self._copy:
            self._copy.pull(None)

    @property
    def name(self) -> str:
        """The model's."""
        return os.fsencode(Path(self.address).resolve().name).decode(errors="replace")

    def versions(self) -> list[str]:
        """Oldest first."""
        manifests = self.path.glob(f"[!.]*/{MANIFEST}")
        return sorted(manifest.parent.name for manifest in manifests)

    def live(self) -> str | None:
        return self._read("CURRENT") or None

    def trials(self) -> Trials:
        return Trials.parse(self._read(ROLLOUT)).without(self.live())

    def bundle(self, version: str | None = None) -> Path:
        """The folder of `version`, or of the live version."""
        version = version or self.live()
        if version is None:
            hint = "promote one of its versions" if self.versions() else "run `crossrank train`"
            if (self.path / MANIFEST).exists():
                hint = "it is one version, so name the folder that holds it"
            raise BundleError(f"{self.address} has no live model: {hint}")
        if self._copy:
            self._copy.fetch(version)
        if Path(version).name != version or not (self.path / version).is_dir():
            raise BundleError(
                f"{self.address} has no version {version!r}{suggest(version, self.versions())}"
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
        names = self._copy.names() if self._copy else [each.name for each in self.path.glob("*")]
        ours = {*POINTERS, "lost+found", *filter(VERSION_NAME.fullmatch, names)}
        others = [name for name in names if name not in ours and not name.startswith((".", PINNED))]
        if self.path.is_file() or (others and not self.versions()):
            raise BundleError(f"{self.address} is not a model directory, nor a new or empty folder")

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
            raise BundleError(f"cannot write a version to {self.address}: {error}") from None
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
        """Hold this around `add`, `promote`, `try_out`, `rollback` and `prune`."""
        with self._copy.changing() if self._copy else nullcontext(), _held(self.path / _LOCK):
            yield
            sync(self.path)

    def next_version(self) -> str:
        when = datetime.now(UTC)
        for version in self.versions():
            with suppress(ValueError):
                taken = datetime.strptime(version, _NAME).replace(tzinfo=UTC)
                when = max(when, taken + timedelta(seconds=1))
        return when.strftime(_NAME)

    def add(self, draft: Path, name: str | None = None) -> str:
        """Make a sealed draft the newest version, and return its name."""
        for path in (*draft.iterdir(), draft):
            sync(path)
        columns = self.columns() | set(Manifest.read(draft).columns)
        replace_text(self.path / "COLUMNS", json.dumps(sorted(columns)))
        draft.rename(self.path / (name := name or self.next_version()))
        sync(self.path)
        return name

    def promote(self, version: str) -> None:
        self._make_live(version, [*filter(None, [self.live()]), *self._history()], self.trials())

    def try_out(self, version: str, share: float = 0, as_shadow: bool = False) -> None:
        """Make it the shadow, or else the canary for a `share`. With neither, end its trial."""
        self.bundle(version)
        if not 0 <= share <= 1:
            raise ConfigError(f"a share is from 0 to 1, such as 0.05 for 5%, and not {share:g}")
        trials = self.trials().without(version)
        if share or as_shadow:
            if self._live_name() == version:
                raise BundleError(f"{version} is the live version; try another beside it")
            Manifest.read(self.bundle(version), verify=no_pause)
            role = {"shadow": version} if as_shadow else {"canary": version, "share": share}
            trials = replace(trials, **role)
        elif trials.canary and trials == self.trials():
            raise BundleError(f"{version} is not on trial; the canary is {trials.canary}")
        self._set_trials(trials)

    def rollback(self) -> str:
        """Go back to the version that was live before, and end the canary. Again goes further."""
        before, trials = self._history(), self.trials()
        if not before:
            hint = f"; `promote {trials.canary} --share 0` ends the canary" * bool(trials.canary)
            raise BundleError(
                f"{self.address} has no version that was live before {self._live_name()}{hint}"
            )
        self._make_live(before[0], before, trials.without(trials.canary))
        return before[0]

    def _live_name(self) -> str:
        """It raises as `bundle` does, but does not download the version from a bucket."""
        return live if (live := self.live()) and live in self.versions() else self.bundle().name

    def _history(self) -> list[str]:
        """The other versions that were live and are still here, the latest first."""
        others = set(self.versions()) - {self.live()}
        return [name for name in self._read("PREVIOUS").splitlines() if name in others]

    def _make_live(self, version: str, before: list[str], trials: Trials) -> None:
        Manifest.read(self.bundle(version), verify=no_pause)
        if before:
            replace_text(self.path / "PREVIOUS", "".join(f"{name}\n" for name in before))
        replace_text(self.current, f"{version}\n")
        self._set_trials(trials.without(version))

    def _set_trials(self, trials: Trials) -> None:
        if trials.by_role():
            replace_text(self.path / ROLLOUT, trials.text())
        else:
            (self.path / ROLLOUT).unlink(missing_ok=True)

    def pin(self, version: str) -> None:
        """Say that a server is pinned to it, which `prune` heeds for a day."""
        name, now = f"{PINNED}{version}", f"{time.time():.0f}\n"
        if self._copy:
            self._copy.write(name, now)
        else:
            replace_text(self.path / name, now)

    def _pinned(self) -> Iterator[str]:
        for file in self.path.glob(f"{PINNED}*"):
            if (said := self._read(file.name)).isdigit() and int(said) > time.time() - _PIN_SECONDS:
                yield file.name.removeprefix(PINNED)
            else:
                file.unlink(missing_ok=True)

    def prune(self, keep: int) -> None:
        """Delete the oldest past `keep`, but none in service, the previous or the newest."""
        versions = self.versions()
        spared = {self.live(), *self.trials().by_role().values(), *self._pinned()}
        spared |= {*self._history()[:1], *versions[-1:]}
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
            return as_text((self.path / name).read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return ""
