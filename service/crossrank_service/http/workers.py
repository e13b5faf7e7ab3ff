"""Runs the server: in this process for one worker, and under uvicorn's supervisor for more."""

import logging
import math
import os
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess
from uvicorn.supervisors.multiprocess import Process

from ..atomic import replace_text
from ..cores import usable_cores
from ..errors import ConfigError, CrossrankError
from ..serving.backoff import Backoff
from ..serving.logs import LOG_CONFIG, log
from ..serving.settings import Settings
from ..serving.upkeep import upkeep
from ..storage.scratch import in_memory, scratch_folder
from .clients import MOST_CONNECTIONS, SPARE_DESCRIPTORS

_FAILURE, _STEADY_SECONDS = "failure", 30


def listen(settings: Settings) -> socket.socket:
    """Bind the port, without yet taking connections."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise ConfigError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; "
            "choose another --host or --port"
        ) from None
    return listener


def serve(settings: Settings, listener: socket.socket) -> None:
    """Returns after SIGTERM or SIGINT, once every accepted request has its answer."""
    workers = settings.workers or usable_cores()
    memory = in_memory(2 * settings.counts_memory_mb << 20) if settings.feedback else None
    _allow_more_descriptors()
    with (
        listener,
        scratch_folder() as folder,
        scratch_folder(memory) as for_counts,
        upkeep(settings, folder) as local,
    ):
        config = uvicorn.Config(
            partial(_worker_app, local, folder, for_counts),
            factory=True,
            http=f"{__package__}.connection:Connection",
            ws="none",
            lifespan="on",
            workers=workers,
            log_config=LOG_CONFIG,
            log_level="warning",
            proxy_headers=False,
            backlog=MOST_CONNECTIONS,
            timeout_lame_duck=settings.drain_s,
            timeout_graceful_shutdown=math.ceil(settings.read_timeout_s) + 15,
            timeout_worker_healthcheck=30,
        )
        log("starting", host=settings.host, port=listener.getsockname()[1], workers=workers)
        if workers == 1:
            # uvicorn raises its signal again when it has stopped, which must not skip the clean-up.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: None)
            uvicorn.Server(config).run([listener])
            return
        (supervisor := _Supervisor(config, [listener])).run()
        if supervisor.has_failed:
            failure = folder / _FAILURE
            cause = failure.read_text(encoding="utf-8") if failure.exists() else ""
            raise CrossrankError(cause or "a worker did not start")


def _allow_more_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, min(hard, MOST_CONNECTIONS + SPARE_DESCRIPTORS))
    with suppress(ValueError, OSError):  # macOS has a lower limit than it tells
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Supervisor(Multiprocess):
    """It stops if one of the first workers cannot start. Any later one is tried again and again."""

    has_failed = False

    def init_processes(self) -> None:
        self.processes = [self._started() for _ in range(self.processes_num)]
        self._first, self._backoff = set(self.processes), Backoff()
        self._replaced = time.monotonic()

    def _started(self) -> Process:
        (process := Process(self.config, self.sockets)).start()
        process.child_conn.close()  # or a ping would wait out its time for a worker that has died
        return process

    def keep_subprocess_alive(self) -> None:
        for at, process in enumerate(self.processes):
            timeout = self.config.timeout_worker_healthcheck
            if self.should_exit.is_set() or process.is_alive(timeout):
                continue
            process.kill()
            process.join()
            if process.exitcode == STARTUP_FAILURE and process in self._first:
                self.has_failed = True
                self.should_exit.set()
            elif self._backoff.is_due():
                self._replace(at)

    def _replace(self, at: int) -> None:
        if time.monotonic() - self._replaced > _STEADY_SECONDS:
            self._backoff.reset()
        self._replaced = time.monotonic()
        self._backoff.failed(0)
        try:
            self.processes[at] = self._started()
        except OSError as error:
            log("a worker cannot be replaced yet", logging.ERROR, cause=str(error))

    def terminate_all(self) -> None:
        # While this copy is open, the port goes on taking connections that no worker will answer.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _worker_app(settings: Settings, shared: Path, for_counts: Path) -> Any:
    from .app import create_app  # here, so that the supervisor stays small

    supervisor = parent_process()
    if supervisor is None:
        return create_app(settings, shared, for_counts)

    def stop_with_the_supervisor() -> None:
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_supervisor, daemon=True).start()
    try:
        return create_app(settings, shared, for_counts)
    except Exception as error:
        cause = str(error) if isinstance(error, CrossrankError) else traceback.format_exc()
        log("a worker did not start", logging.ERROR, cause=cause)
        with suppress(OSError):
            replace_text(shared / _FAILURE, cause)
        sys.exit(STARTUP_FAILURE)
