"""Ranking and scoring from Python, with neither a server nor torch."""

import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, Self, TypedDict

import msgspec

from crossrank_service.catalog.encoded import NO_TABLES
from crossrank_service.errors import RequestError
from crossrank_service.feedback.store import Post
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion, PrecisionChoice, ProviderChoice
from crossrank_service.native.kernel import Doubles
from crossrank_service.serving.explaining import explain_now
from crossrank_service.serving.ranking import new_request_id, rank
from crossrank_service.serving.servable import Servable
from crossrank_service.tables.cells import json_value

if TYPE_CHECKING:  # so it is quoted below, or `inspect.signature` would fail on it
    from crossrank_service.tables.reader import Source


class RankResult(TypedDict):
    index: int
    id: NotRequired[Any]
    probability: float
    expected_value: NotRequired[float]
    probabilities: NotRequired[dict[str, float]]
    baseline: NotRequired[float]
    contributions: NotRequired[dict[str, float]]
    unknown_features: NotRequired[list[str]]


class RankResponse(TypedDict):
    """The body that `POST /rank` answers with."""

    version: str
    request_id: str
    results: list[RankResult]
    absent: NotRequired[list[str]]
    unknown: NotRequired[list[Any]]


class Ranker:
    """One model version in this process. It gives what the server gives; threads may share it."""

    def __init__(self, servable: Servable) -> None:
        self._servable, self._counting = servable, threading.Lock()
        self.version: str = servable.version.name
        self.provider: str = servable.version.provider
        self.precision: str = servable.version.precision
        self.example: dict[str, Any] = servable.version.manifest.example
        """A request that works: `ranker.rank(**ranker.example)`."""

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        version: str | None = None,
        precision: PrecisionChoice = "auto",
        provider: ProviderChoice = "auto",
        catalog: "Source | None" = None,  # noqa: UP037
        users: "Source | None" = None,  # noqa: UP037
    ) -> Self:
        """Open the live version of a model directory, or `version`.

        With `catalog`, a file or table of item features, candidates may be bare ids. With
        `users`, one of users' features, the context needs only the user's id for those.
        """
        directory = ModelDirectory(path)
        opened = ModelVersion(directory.bundle(version), provider, precision, mapped=False)
        tables = NO_TABLES
        if catalog is not None or users is not None:
            from crossrank_service.catalog.builder import SideSources

            tables = SideSources(catalog, users).encoded(
                opened.manifest.signature, opened.predictor
            )
        return cls(Servable(opened, tables, directory.columns()))

    def rank(
        self,
        context: Mapping[str, Any] | None = None,
        candidates: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
        *,
        top_k: int | None = None,
        order_by: str = "probability",
        explain: bool = False,
        request_id: str | None = None,
    ) -> RankResponse:
        """Rank candidates, best first. Raises `RequestError` where the server answers 422.

        `order_by` is "probability", "expected_value" or a label's name.
        """
        options = {"top_k": top_k, "order_by": order_by, "explain": explain}
        query = self._servable.reader.from_python(
            {"context": context, "candidates": candidates, **options}
        )
        outputs = self._servable.predictor.predict(query.resolution.batch)
        scores = {name: each.tolist() for name, each in outputs.items()}
        if explain:
            explain_now(self._servable, query, scores)
        ranking = rank(self._servable, query, scores, request_id or new_request_id())
        return msgspec.to_builtins(ranking, enc_hook=json_value)  # type: ignore[no-any-return]

    def feedback(self, events: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Count one event or several, as `POST /feedback` takes them, in this object's memory."""
        try:
            body = msgspec.json.encode(events, enc_hook=json_value)
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(f"the events cannot be read: {error}") from None
        counter, rows = (
            self._servable.counter,
            self._servable.events.read([Post(time.time(), body)]).events,
        )
        with self._counting:
            counter.make_room(len(rows.ids))
            counter.add(rows)

    def score(self, data: "Source", label: str | None = None) -> Doubles:  # noqa: UP037
        """Each row's probability, in order, for files or a pandas, Polars or Arrow table.

        It is the main label's, unless `label` names another.
        """
        # Here, so that ranking alone does not load Arrow.
        from crossrank_service.offline.score import score

        servable = self._servable
        return score(servable.version, servable.tables, servable.counter, data, label)
