import shutil
import socket
import subprocess

import pytest
import redis

from tests.harness import wait_for


class RedisServer:
    """A real one, on a free port of the loopback, which keeps its data over a restart."""

    def __init__(self, folder):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.url, self._folder = f"redis://127.0.0.1:{self.port}", folder
        self.start()

    def start(self):
        options = f"--port {self.port} --bind 127.0.0.1 --appendonly yes --dir".split()
        self.process = subprocess.Popen(
            ["redis-server", *options, self._folder], stdout=subprocess.DEVNULL
        )
        wait_for(self._answers)

    def _answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture(params=["folder", "redis"])
def store(request, tmp_path):
    """The address of an empty store of each kind."""
    if request.param == "folder":
        return str(tmp_path / "events")
    return request.getfixturevalue("redis_server").url


@pytest.fixture
def own_counted(counted, tmp_path):
    return shutil.copytree(counted / "model", tmp_path / "model")
