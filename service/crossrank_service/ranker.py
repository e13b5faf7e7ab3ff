"""Ranking and scoring from Python, with neither a server nor torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Self, TypedDict

import msgspec

from .bundle.directory import ModelDirectory
from .catalog import Catalog
from .model import Engine, Model, PrecisionChoice, ProviderChoice
from .request.ranking import rank
from .scorer import Probabilities

if TYPE_CHECKING:
    from .tables.reader import Source


class RankResult(TypedDict):
    index: int
    id: NotRequired[Any]
    probability: float
    expected_value: NotRequired[float]


class RankResponse(TypedDict):
    """The body that `POST /rank` answers with."""

    version: str
    results: list[RankResult]
    absent: NotRequired[list[str]]
    unknown: NotRequired[list[Any]]


class Ranker:
    """One model version in this process. It gives what the server gives; threads may share it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.version: str = engine.version
        self.provider: str = engine.model.provider
        self.precision: str = engine.model.precision
        self.example: dict[str, Any] = engine.model.manifest.example
        """A request that works: `ranker.rank(**ranker.example)`."""

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        version: str | None = None,
        precision: PrecisionChoice = "auto",
        provider: ProviderChoice = "auto",
        catalog: "Source | None" = None,
    ) -> Self:
        """Open the live version of a model directory, or `version`.

        With `catalog`, a file or table of item features, candidates may be bare ids.
        """
        directory = ModelDirectory(path)
        model = Model(directory.bundle(version), provider, precision)
        items = None
        if catalog is not None:
            from .catalog_builder import build

            with TemporaryDirectory(prefix="crossrank-") as folder:
                build(catalog, model, Path(folder))
                items = Catalog(Path(folder))
        return cls(Engine(model, items, directory.columns()))

    def rank(
        self,
        context: Mapping[str, Any] | None = None,
        candidates: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
        *,
        top_k: int | None = None,
        order_by: Literal["probability", "expected_value"] = "probability",
    ) -> RankResponse:
        """Rank candidates, best first. Raises `RequestError` where the server answers 422."""
        query = self._engine.decoder.from_python(
            {"context": context, "candidates": candidates, "top_k": top_k, "order_by": order_by}
        )
        ranking = rank(self.version, query, self._engine.score_all(query.keys.cells).tolist())
        return msgspec.to_builtins(ranking)  # type: ignore[no-any-return]

    def score(self, data: "Source") -> Probabilities:
        """Each row's click probability, in order, for files or a pandas, Polars or Arrow table."""
        from .offline import score  # here, so that ranking alone does not load Arrow

        return score(self._engine, data)
