"""What a training gives. Importing this needs no torch."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    version: str
    """The new version's name."""
    metrics: dict[str, Any]
    """On the validation rows."""
    promoted: bool = False
    refusal: str | None = None
    """Why the promotion gate kept it from going live."""
