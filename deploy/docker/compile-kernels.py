"""Compiles every kernel that a server uses, as the image is built, so that no container has to.

It starts the real server on `warm-up/`, a tiny model of synthetic data with every kind of feature.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from crossrank_service.native.cache import seal

HERE = Path(__file__).with_name("warm-up")
SIDE_TABLES = ["--catalog", HERE / "items.csv", "--users", HERE / "users.csv"]

with tempfile.TemporaryDirectory() as scratch:
    flags = [
        "--feedback",
        f"{scratch}/events",
        "--request-log",
        f"{scratch}/requests",
        *SIDE_TABLES,
    ]
    for more in ([], flags):
        command = [sys.executable, "-m", "crossrank", "serve", HERE / "model", *more]
        settings = {"HOST": "127.0.0.1", "PORT": "0", "WORKERS": "1", "PROVIDER": "cpu"}
        env = os.environ | {f"CROSSRANK_{name}": value for name, value in settings.items()}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            said = ""
            while '"message": "serving' not in said and (line := server.stderr.readline()):
                said += line
            server.kill()
        if '"message": "serving' not in said:
            sys.exit(said)
seal()
