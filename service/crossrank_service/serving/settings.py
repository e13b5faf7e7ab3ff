"""The server's settings. Each is a `serve` flag and a `CROSSRANK_*` environment variable."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from ..errors import ConfigError
from ..features.formats import duration
from ..feedback.counts import DEFAULT_MEMORY_MB
from ..model.config import Duration, describe
from ..storage.addresses import in_a_bucket


def _as_prefix(path: str) -> str:
    return f"/{path.strip('/')}".rstrip("/")


def _of_a_known_scheme(place: Path) -> Path:
    in_a_bucket(place)
    return place


_Place = Annotated[Path, AfterValidator(_of_a_known_scheme)]
"""A local path or an `s3://` address. Workers get a local copy in place of an address."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CROSSRANK_", env_ignore_empty=True, frozen=True, extra="forbid"
    )

    model: _Place
    version: str | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    workers: PositiveInt | None = None
    provider: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "int8"] = "auto"
    catalog: _Place | None = None
    users: _Place | None = None
    ignore: str = ""
    max_candidates: PositiveInt = 10_000
    max_body_bytes: PositiveInt = 16 << 20
    max_queue_candidates: PositiveInt = 50_000
    max_buffered_bytes: PositiveInt = 128 << 20
    batch_wait_ms: NonNegativeFloat = 0
    request_log: _Place | None = None
    request_log_sample: Annotated[float, Field(gt=0, le=1)] = 1.0
    feedback: SecretStr | None = None
    """Secret, as a Redis address may hold a password."""
    counts_memory_mb: PositiveInt = DEFAULT_MEMORY_MB
    retention: Duration = "7d"
    read_timeout_s: PositiveFloat = 10
    idle_timeout_s: PositiveFloat = 620
    root_path: Annotated[
        str, Field(pattern=r"^/?([A-Za-z0-9_.~-]+/?)*$"), AfterValidator(_as_prefix)
    ] = ""
    drain_s: NonNegativeInt = 1
    api_key: SecretStr | None = None

    @property
    def retention_s(self) -> float:
        return duration(self.retention) or math.inf

    @property
    def budget_bytes(self) -> int:
        """For what a worker's connections hold, and again for its queue."""
        return max(self.max_buffered_bytes, 2 * self.max_body_bytes)

    @classmethod
    def read(cls, **flags: Any) -> Self:
        """Flags that are not None, over the environment, over the defaults."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise ConfigError(describe(error, list(cls.model_fields))) from None
