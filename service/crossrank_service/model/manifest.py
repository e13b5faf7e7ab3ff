"""`manifest.json`: what a bundle is, and a checksum of each of its files."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from ..errors import BundleError
from ..features.counted import Counting
from ..features.feature import Feature, Frozen
from ..inputs.signature import Signature
from . import format1
from .config import Config
from .envelope import Bounds

FORMAT = 3
MANIFEST, PROBES, EMBEDDINGS = "manifest.json", "probes.json", "embeddings.npy"
PLAIN_GRAPH = "model.onnx"
Precision = Literal["fp32", "int8"]
GRAPHS: dict[Precision, str] = {"fp32": "tuned-fp32.onnx", "int8": "tuned-int8.onnx"}
FOR_ONE_REQUEST: dict[Precision, str] = {
    "fp32": "tuned-fp32-one.onnx",
    "int8": "tuned-int8-one.onnx",
}
FIRST_PRODUCTS: dict[Precision, str] = {"int8": "first-products-int8.onnx"}
"""A version has these two only where they gain."""
CHUNK_BYTES = 1 << 18

Pause = Callable[[], None]
"""Called between short steps of loading, so that a live server can let requests go first."""


def no_pause() -> None:
    pass


class Manifest(Frozen):
    format: int = FORMAT
    """As it was written. Whatever that is, the other fields mean what they mean today."""
    features: tuple[Feature, ...]
    """In the order of the model's input: context features first."""
    columns: tuple[str, ...]
    """Every column of the training log and its side tables, in their order."""
    side_columns: dict[str, str] = Field(default_factory=dict)
    """The features that training had from a side table, with its flag."""
    clock: Feature | None = None
    """As for `Signature`."""
    counting: Counting | None = None
    is_joined: bool = False
    """Whether its log came from `join`, and so holds no event that the server has not had."""
    parents: dict[str, str] = Field(default_factory=dict)
    """For a label that only ever occurs with an earlier one, that one. Its logit is conditional."""
    config: Config
    metrics: dict[str, Any]
    int8: dict[str, float | str | bool]
    """What the fast graph cut, what that cost on validation rows, and whether it was `kept`."""
    envelope: dict[str, Bounds] = Field(default_factory=dict)
    """For each list or text, the vectors on which the int8 graph was checked."""
    split_by: tuple[Feature, ...] = ()
    """The features whose values chose its validation rows, where those are not its own."""
    training: dict[str, Any]
    example: dict[str, Any]

    @property
    def signature(self) -> Signature:
        data = self.config.data
        return Signature(
            self.features,
            self.columns,
            data.item,
            data.user,
            self.clock,
            data.labels,
            self.counting,
        )

    @property
    def saturates(self) -> bool:
        """Whether its 8-bit weights have the whole range, which x86 sums well only with VNNI."""
        return self.format < 3

    def write(self, folder: Path) -> None:
        """Seal `folder`, whose other files must all be there."""
        content = self.model_dump(mode="json")
        sums = {file.name: _file_sum(file, no_pause) for file in sorted(folder.iterdir())}
        sealed = content | {"checksums": sums | {MANIFEST: _content_sum(content)}}
        (folder / MANIFEST).write_text(json.dumps(sealed, indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path, verify: Pause | None = None) -> Self:
        """With `verify`, every file is checked against its checksum."""
        try:
            content = json.loads((folder / MANIFEST).read_bytes())
            if content["format"] > FORMAT:
                raise ValueError(
                    f"its format is {content['format']}, newer than this release's {FORMAT}; "
                    "upgrade crossrank"
                )
            sums = content.pop("checksums")
            if verify:
                _verify(folder, content, sums, verify)
            return cls.model_validate(
                format1.manifest(content) if content["format"] == 1 else content
            )
        except OSError as error:
            cause = f"{Path(error.filename or MANIFEST).name}: {error.strerror}"
        except json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError:
            cause = f"{MANIFEST} is truncated or altered"
        except ValueError as error:
            cause = str(error)
        raise BundleError(f"version {folder.name} cannot be opened: {cause}")


def reseal(draft: Path, name: str) -> None:
    """For one file that has changed since the manifest was written."""
    sealed = json.loads((draft / MANIFEST).read_bytes())
    sealed["checksums"][name] = _file_sum(draft / name, no_pause)
    (draft / MANIFEST).write_text(json.dumps(sealed, indent=1), encoding="utf-8")


def is_whole(folder: Path) -> bool:
    """Whether it has every file that its manifest lists, whatever they hold."""
    try:
        names = json.loads((folder / MANIFEST).read_bytes())["checksums"]
        return all((folder / name).exists() for name in names)
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return False


def _verify(folder: Path, content: dict[str, Any], sums: dict[str, str], pause: Pause) -> None:
    for name, expected in sums.items():
        found = _content_sum(content) if name == MANIFEST else _file_sum(folder / name, pause)
        if found != expected:
            raise ValueError(f"{name} fails its checksum: it is truncated or altered")


def _content_sum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _file_sum(file: Path, pause: Pause) -> str:
    digest = hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            digest.update(chunk)
            pause()
    return digest.hexdigest()
