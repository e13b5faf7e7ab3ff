"""The versions that a worker has in service, and which of them answers a request."""

from hashlib import blake2b

import msgspec

from ..errors import UnknownModelError
from ..features.keys import MISSING
from ..feedback.shared import SharedCounts
from ..inputs.requests import Query
from ..model.rollout import Role
from .batcher import Predict
from .log_lines import LogLines
from .metrics import VersionMetrics
from .servable import Servable


class InService(msgspec.Struct, frozen=True, eq=False):
    name: str
    role: Role
    servable: Servable
    predict: Predict
    """Scores one tile, and counts it in the metrics."""
    metrics: VersionMetrics
    counts: SharedCounts | None
    """With feedback."""
    lines: LogLines | None
    """With a request log."""


class Lineup(msgspec.Struct, frozen=True):
    live: InService
    canary: InService | None = None
    share: float = 0
    shadow: InService | None = None

    def members(self) -> list[InService]:
        return list(filter(None, (self.live, self.canary, self.shadow)))

    def answering(self) -> dict[str, InService]:
        return {each.name: each for each in (self.live, self.canary) if each}

    def named(self, version: str) -> InService:
        if version not in (answering := self.answering()):
            raise UnknownModelError(f"no such version answers here, only {' and '.join(answering)}")
        return answering[version]

    def reader(self, request_id: str) -> InService:
        """Which version is to read a request first, to find who it is from."""
        for each in (self.live, self.canary):
            if each and each.servable.user_place >= 0:
                return each
        return self._assigned(request_id)

    def chosen(self, reader: InService, query: Query, request_id: str) -> InService:
        """Which is to answer. A user's key is the same however its id was spelled or sent."""
        place, contexts = reader.servable.user_place, query.resolution.batch.contexts
        if place >= 0 and len(contexts) and (key := int(contexts[0, place])) != MISSING:
            return self._assigned(key)
        return self._assigned(request_id) if place >= 0 or query.own_id else reader

    def _assigned(self, unit: int | str) -> InService:
        """Each canary meets other users. A larger share keeps those that it had."""
        assert self.canary
        digest = blake2b(f"{self.canary.name} {unit}".encode(), digest_size=6).digest()
        return self.canary if int.from_bytes(digest) < self.share * 2**48 else self.live
