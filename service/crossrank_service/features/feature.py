"""What is known about a feature: what a config may say, and what training fits."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .formats import MISSING_SPELLINGS, NUMBER_FORMATS, PLAIN

FeatureType = Literal["category", "number", "list", "text", "time", "vector"]
Matching = Literal["caseless", "exact", "verbatim"]
"""Which spellings are one value.

- `caseless`: those that differ in letter case or in any Unicode form (NFKC, case-folded).
- `exact`: only those that Unicode holds to be the same characters (NFC).
- `verbatim`: none. The vocabularies of bundle format 1 hold hashes of values as they were stored.
"""

_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0")
BOOLEANS = {
    case(word): truth
    for words, truth in ((_TRUE, "1"), (_FALSE, "0"))
    for word in words
    for case in (str.lower, str.upper, str.title)
}


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class FeatureConfig(Frozen):
    """One entry of `[features]`. What it leaves out is inferred."""

    type: FeatureType
    dim: Annotated[int, Field(ge=1, le=1024)] | None = None
    separator: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None
    serve_as: int | float | str | None = None
    format: str | None = None
    missing: tuple[str, ...] | None = None
    case_sensitive: bool | None = None

    @model_validator(mode="after")
    def _suits_the_type(self) -> Self:
        suits = {
            "separator": ("list",),
            "format": ("number", "time"),
            "serve_as": ("category", "number"),
            "missing": ("category", "list", "text"),
            "case_sensitive": ("category", "list"),
        }
        for option, types in suits.items():
            if getattr(self, option) is not None and self.type not in types:
                raise ValueError(f"`{option}` does not apply to a {self.type} feature")
        return self


class Feature(Frozen):
    """A feature as a bundle stores it. A value's key depends on the value and on this alone."""

    name: str
    type: FeatureType
    context: bool = False
    serve_as: int | float | str | None = None

    separator: str = "|"
    format: str = PLAIN
    missing: tuple[str, ...] = MISSING_SPELLINGS
    boolean: bool = False
    matching: Matching = "exact"
    timezone: str | None = None
    """For a time: the zone of values that name none. If it is not known, they are read as UTC."""
    of_clock: Literal["hour", "weekday"] | None = None
    """For a category that no input gives, as it is this part of the row's time."""
    item_in: str | None = None
    """For a category that no input gives, as it is whether this context feature holds the item."""
    counted: bool = False
    """For a number that no request gives, as it comes from the counts."""
    length: int = 0
    """A vector's."""
    last: int | None = None
    """For a history: how many of a list's last items count."""

    dim: int = 0
    stacked: bool = False
    """Whether its table is fixed, as Deep Crossing's are for small features."""
    known: int = 0
    """Values, list items or text tokens in the vocabulary."""
    knots: tuple[float, ...] = ()
    """A number's quantiles, as asinh(x), or a time's, as asinh(its age in seconds). For a vector,
    each element's centre, and then each one's scale."""

    @property
    def is_bag(self) -> bool:
        """Whether its key is a span of tokens, and its vector a sum over them."""
        return self.type in ("list", "text", "vector")

    @property
    def is_derived(self) -> bool:
        """Whether resolving computes it."""
        return bool(self.of_clock or self.item_in or self.counted)

    @property
    def is_numeric(self) -> bool:
        return self.type in ("number", "time")

    @property
    def is_date(self) -> bool:
        return self.format not in NUMBER_FORMATS

    @property
    def is_verbatim(self) -> bool:
        return self.matching == "verbatim"

    @property
    def rows(self) -> int:
        """Rows of its embedding table: missing, unknown, then each value, knot or element."""
        return 2 + (self.length or self.known + len(self.knots))
