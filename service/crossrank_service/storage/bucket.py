"""One S3 bucket, through boto3, which finds the endpoint and the credentials as usual."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BucketError

_NO_SUCH_KEY = "403", "404"  # without the right to list, S3 does not tell which
_LOST_THE_RACE = "PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"


class Stored(NamedTuple):
    etag: str
    modified: float


class Bucket:
    """Every method raises `BucketError`."""

    def __init__(self, name: str) -> None:
        import boto3  # here, so that it costs nothing to those who name no bucket
        from botocore.config import Config

        self.name = name
        config = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard"})
        with self._reaching(""):
            self._client = boto3.Session().client("s3", config=config)

    @contextmanager
    def _reaching(self, key: str, expected: tuple[str, ...] = ()) -> Iterator[None]:
        """An `expected` error code ends the block in silence."""
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error, ValueError) as error:
            if (
                not isinstance(error, ClientError)
                or error.response["Error"]["Code"] not in expected
            ):
                raise BucketError(f"s3://{self.name}/{key}: {error}") from None

    def find(self, key: str) -> Stored | None:
        with self._reaching(key, _NO_SUCH_KEY):
            return _stored(self._client.head_object(Bucket=self.name, Key=key))
        return None

    def list(self, prefix: str) -> Iterator[tuple[str, Stored]]:
        """Only keys that are safe as paths, and so not those that stand for folders."""
        with self._reaching(prefix):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.name, Prefix=prefix):
                for each in page.get("Contents", ()):
                    if not {"", ".", ".."} & set(each["Key"].split("/")):
                        yield each["Key"], _stored(each)

    def download(self, key: str, file: Path) -> None:
        """The file appears whole, or not at all."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._reaching(key):
            self._client.download_file(self.name, key, str(file))

    def upload(self, file: Path, key: str) -> None:
        with self._reaching(key):
            self._client.upload_file(str(file), self.name, key)

    def read(self, key: str) -> bytes:
        with self._reaching(key):
            return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()  # type: ignore[no-any-return]

    def write(self, key: str, text: str, **condition: str) -> str | None:
        """Its ETag; or None where a condition, `IfMatch` or `IfNoneMatch`, does not hold."""
        with self._reaching(key, _LOST_THE_RACE):
            put = self._client.put_object(Bucket=self.name, Key=key, Body=text, **condition)
            return str(put["ETag"])
        return None

    def delete(self, key: str) -> None:
        with self._reaching(key):
            self._client.delete_object(Bucket=self.name, Key=key)


def _stored(about: dict[str, Any]) -> Stored:
    return Stored(about["ETag"], about["LastModified"].timestamp())


def locate(remote: str) -> tuple[Bucket, str]:
    """The bucket and the key of `BUCKET/KEY`."""
    name, _, key = remote.partition("/")
    return Bucket(name), key


def under(key: str) -> str:
    """The prefix of all that is in this folder."""
    return f"{key}/" if key else ""
