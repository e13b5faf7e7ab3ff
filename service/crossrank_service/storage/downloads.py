"""The objects that an address stands for, as a file, a folder or a glob would."""

import glob
import re
from pathlib import Path

from ..errors import DataError
from .bucket import Bucket, Stored, under


def matching(bucket: Bucket, key: str) -> dict[str, Stored]:
    """Never empty."""
    if key and ".." not in key.split("/") and (only := bucket.find(key)):
        return {key: only}
    found = dict(bucket.list(under(key)))
    if not found and (literal := re.split(r"[*?\[]", key)[0]) != key:
        forms = (glob.translate(each, recursive=True) for each in (key, f"{key}/**"))
        pattern = re.compile("|".join(forms))
        found = {name: each for name, each in bucket.list(literal) if pattern.fullmatch(name)}
    if not found:
        raise DataError(f"s3://{bucket.name}/{key}: no such object or folder")
    return found


def download(bucket: Bucket, key: str, found: dict[str, Stored], root: Path) -> Path:
    """Copy what `matching` found to `root`/BUCKET/KEY, and give its file or folder."""
    for name in found:
        bucket.download(name, root / bucket.name / name)
    path = root / bucket.name / key
    return next(each for each in (path, *path.parents) if each.exists())
