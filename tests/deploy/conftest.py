import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest

from crossrank_service.offline.generator import generate


@pytest.fixture
def program():
    """Finds a program, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def until_the_end():
    """Takes context managers, and leaves them when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start(until_the_end):
    """Starts a program that runs until the test ends."""

    @contextmanager
    def running(*command):
        with subprocess.Popen(command) as process:
            try:
                yield process
            finally:
                process.terminate()

    return lambda *command: until_the_end(running(*command))


@pytest.fixture
def under_load():
    """Posts a request for as long as a `with` lasts, into a list of `Timings`."""

    @contextmanager
    def load(url, request, **pace):
        rounds, enough = [], Event()

        def send():
            while not enough.is_set():
                rounds.append(generate(url, [json.dumps(request).encode()], 0.5, **pace))

        with ThreadPoolExecutor() as threads:
            sending = threads.submit(send)
            try:
                yield rounds
            finally:
                enough.set()
            sending.result()

    return load
