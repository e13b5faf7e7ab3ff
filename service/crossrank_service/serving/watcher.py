"""The thread that follows the model directory and the side tables, and keeps a worker's lineup."""

import logging
import os
import signal
import threading
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ..atomic import replace_text, stamp
from ..errors import ConfigError, CrossrankError
from ..model.directory import ModelDirectory
from ..model.manifest import Pause, no_pause
from ..model.rollout import ROLLOUT, Role, Trials
from ..storage.scratch import Scratch
from .backoff import Backoff
from .feed import Feed
from .lineup import InService, Lineup
from .loader import Loader
from .logs import log
from .metrics import Metrics
from .settings import Settings

_POLL_SECONDS, _MOST_FAILURES_ALONE = 0.2, 5
_TITLES: dict[Role, str] = {"live": "version", "canary": "canary", "shadow": "shadow"}


class VersionWatcher:
    def __init__(
        self, settings: Settings, scratch: Sequence[Scratch], metrics: Metrics, feed: Feed | None
    ) -> None:
        """Raises if there is nothing to serve, unless the directory still awaits its first version.

        `scratch` has the folders that one server's workers share; it uses the first.
        """
        self.lineup: Lineup | None = None
        """Replaced as a whole, by the following thread. Read it once for each request."""
        self._scratch, self._metrics, self._feed = scratch, metrics, feed
        self._directory, self._pinned = ModelDirectory(settings.model), settings.version
        self._loader = Loader(settings, scratch[0].path, metrics, feed, self._refuse_table)
        self._last_good = scratch[0].path / "last-good-version"
        self._trials, self._backoff = Trials(), Backoff()
        self._refused: list[Path] = []
        self._causes: dict[str, str] = {}
        """Why each thing that is wanted is not in service."""
        self._logged: dict[str, str] = {}
        self._seen: Hashable = None
        """So the first look is a change, and takes what the start passed over."""
        self._directory.check_usable()
        if settings.model.is_dir() and not (self._directory.versions() or self._wanted()):
            log("waiting for a first version", model=settings.model)
        else:
            self._start()

    def _wanted(self) -> str | None:
        return self._pinned or self._directory.live()

    def _start(self) -> None:
        try:
            self._put("live", self._wanted(), {}, no_pause)
        except CrossrankError:
            # A worker that replaces a dead one serves what its fellows do, whatever CURRENT says.
            if not self._last_good.exists():
                raise
            self._put("live", self._last_good.read_text(encoding="utf-8"), {}, no_pause)
        self._read_trials()
        self._put_trials({}, no_pause)

    def follow(self) -> None:
        threading.Thread(target=self._follow, name="follow", daemon=True).start()

    def _follow(self) -> None:
        while True:
            # Holding the outgoing model over the sleep has it unmapped here, not in a request.
            outgoing = self.lineup
            try:
                self._keep_the_scratch()
                if (state := self._state()) != self._seen:
                    self._backoff.reset()
                    self._seen = state
                    self._update()
                elif self._causes and self._backoff.is_due():
                    self._update()
            except Exception as error:
                self._report("version", error)
            time.sleep(_POLL_SECONDS)
            del outgoing

    def _keep_the_scratch(self) -> None:
        try:
            for each in self._scratch:
                each.keep()
        except ConfigError as error:
            _stop(str(error))
            raise
        self._metrics.restore()

    def _state(self) -> Hashable:
        """Changes with anything that a reload depends on; a half-copied version's files too.

        It is taken between requests, five times a second, so it is a few system calls as a rule.
        """
        tables = (each.settling.settled() for each in self._loader.caches if each)
        refused = sorted(file for folder in self._refused for file in folder.glob("*"))
        files = self._directory.path, self._directory.current, self._directory.path / ROLLOUT
        return *map(stamp, (*files, *refused)), *tables, self._last_good.exists()

    def _update(self) -> None:
        began, pause = time.monotonic(), _let_requests_through
        self._logged, self._causes, self._refused = self._causes, {}, []
        try:
            self._read_trials()  # before CURRENT, which a promotion writes first
            name, lineup = self._wanted(), self.lineup
            opened = {each.name: each for each in lineup.members()} if lineup else {}
            self._end_trials(but=name)
            if not self._attempt("live", name, opened, pause) and lineup:
                # A side table, or the accepted columns, may have changed all the same.
                with suppress(CrossrankError, OSError):
                    self._put("live", lineup.live.name, opened, pause)
            self._put_trials(opened, pause)
            wanted = {self._wanted() or "", *self._trials.by_role().values()}
            self._loader.keep_only(wanted | self._metrics.versions_served())
        finally:
            self._backoff.failed(time.monotonic() - began)

    def _read_trials(self) -> None:
        """Where they cannot be read, they stay as they were."""
        try:
            self._trials = Trials() if self._pinned else self._directory.trials()
        except (CrossrankError, OSError) as error:
            self._report("rollout", error)

    def _end_trials(self, but: str | None) -> None:
        """At once, and not after whatever has to be loaded. One that is to go live serves on."""
        if lineup := self.lineup:
            trials, canary, shadow = self._trials, lineup.canary, lineup.shadow
            self._publish(
                Lineup(
                    lineup.live,
                    canary if canary and canary.name in (trials.canary, but) else None,
                    trials.share if canary and canary.name == trials.canary else lineup.share,
                    shadow if shadow and shadow.name == trials.shadow else None,
                )
            )

    def _put_trials(self, opened: dict[str, InService], pause: Pause) -> None:
        for role, name in self._trials.by_role().items():
            if self.lineup and name != self.lineup.live.name:
                self._attempt(role, name, opened, pause)

    def _attempt(
        self, role: Role, name: str | None, opened: dict[str, InService], pause: Pause
    ) -> bool:
        try:
            self._put(role, name, opened, pause)
        except Exception as error:
            self._refused.append(self._directory.path / (name or ""))
            if self.lineup or name:
                self._report(_TITLES[role], error)
            is_behind = self.lineup and role != "shadow" and name not in self.lineup.answering()
            is_alone = is_behind and name in self._metrics.versions_served(role)
            if is_alone and self._backoff.failures >= _MOST_FAILURES_ALONE:
                _stop(f"its fellows serve {name}, which it cannot open")
            return False
        return True

    def _put(
        self, role: Role, name: str | None, opened: dict[str, InService], pause: Pause
    ) -> None:
        member = self._loader.load(name, role, opened.get(name or ""), pause)
        lineup = self.lineup or Lineup(member)
        before = getattr(self.lineup, role, None)
        places = {each.role: None for each in lineup.members() if each.name == name}
        share = self._trials.share if role == "canary" else lineup.share
        self._publish(replace(lineup, share=share, **{**places, role: member}))
        is_new = not before or before.servable.version is not member.servable.version
        if is_new:
            self._announce(member)
        if role == "live" and (is_new or not self._last_good.exists()):
            replace_text(self._last_good, member.name)

    def _publish(self, lineup: Lineup) -> None:
        if lineup == self.lineup:
            return
        if self._feed:
            members = [(m.servable, m.counts) for m in lineup.members() if m.counts]
            self._feed.switch(members, is_split=lineup.canary is not None)
        self.lineup = lineup
        self._metrics.set_models({each.role: each.servable.version for each in lineup.members()})

    def _announce(self, member: InService) -> None:
        version = member.servable.version
        self._metrics.count("model_loads", "success")
        synthetic = version.manifest.config.data.synthetic
        log(
            "serving a model trained on synthetic data" if synthetic else "serving",
            version=version.name,
            role=member.role,
            provider=version.provider,
            precision=version.precision,
            passed_over=version.passed_over,
        )

    def _refuse_table(self, title: str, cause: str) -> None:
        self._report(title, cause, "catalog_loads", "; the last good one serves")

    def _report(self, what: str, cause: object, event: str = "model_loads", more: str = "") -> None:
        """Each try that fails is counted, and each new cause logged."""
        self._metrics.count(event, "failure")
        if str(cause) not in (self._logged.get(what), self._causes.get(what)):
            serving = self.lineup and self.lineup.live.name
            log(f"{what} refused{more}", logging.ERROR, cause=str(cause), still_serving=serving)
        self._causes[what] = str(cause)


def _stop(cause: str) -> None:
    """As SIGTERM does, so that this worker is replaced."""
    log("this worker stops", logging.ERROR, cause=cause)
    os.kill(os.getpid(), signal.SIGTERM)


def _let_requests_through() -> None:
    time.sleep(0.0003)
