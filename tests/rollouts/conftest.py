import json
import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tests.harness import wait_for

KEY, SECRET = "crossrank-test", "not-a-secret"


class S3Server:
    """SeaweedFS, on free ports of the loopback."""

    def __init__(self, folder):
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        with ExitStack() as held:
            probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
            ports = {name: each.getsockname()[1] for name, each in zip(names, probes, strict=True)}
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {
            "name": KEY,
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -s3"
        options += " -s3.config=s3.json -s3.port.iceberg=0 -dir=. -volume.max=500"
        options += " -master.volumeSizeLimitMB=64 -volume.minFreeSpace=0"
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.process = subprocess.Popen(
            ["weed", "server", *options.split(), *(f"-{k}={v}" for k, v in ports.items())],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )

    def new_bucket(self):
        def create():
            assert self.process.poll() is None
            try:
                return self.client.create_bucket(Bucket=name)
            except BotoCoreError, ClientError:
                return None

        name = f"b{uuid.uuid4().hex[:12]}"
        wait_for(create)
        return name


class TestBucket:
    __test__ = False

    def __init__(self, server):
        self.server, self.client, self.name = server, server.client, server.new_bucket()
        self.url = f"s3://{self.name}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def put_folder(self, key, folder):
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                self.put(f"{key}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self, prefix=""):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", ())
        return [each["Key"] for each in found if not each["Key"].endswith("/")]


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = S3Server(tmp_path_factory.mktemp("s3"))
        yield server
    server.client.close()
    server.process.kill()
    server.process.wait()


@pytest.fixture
def bucket(s3, monkeypatch):
    """An empty one, which this process and its children reach by the usual variables."""
    settings = {"ENDPOINT_URL": s3.url, "ENDPOINT_URL_S3": s3.url, "DEFAULT_REGION": "us-east-1"}
    for name, value in (settings | {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return TestBucket(s3)
