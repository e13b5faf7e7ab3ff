"""What is known about a feature: what a config may say, and what training fits."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FeatureType = Literal["category", "number", "list", "text"]

PLAIN = "1234.5"
POINT_FORMATS, COMMA_FORMATS = (PLAIN, "1,234.5"), ("1234,5", "1.234,5")
NUMBER_FORMATS = POINT_FORMATS + COMMA_FORMATS
MISSING_SPELLINGS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaN", "nan")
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

    @model_validator(mode="after")
    def _suits_the_type(self) -> Self:
        suits = {
            "separator": ("list",),
            "format": ("number",),
            "serve_as": ("category", "number"),
            "missing": ("category", "list", "text"),
        }
        for option, types in suits.items():
            if getattr(self, option) is not None and self.type not in types:
                raise ValueError(f"`{option}` does not apply to a {self.type} feature")
        return self


class Feature(Frozen):
    """A feature as a bundle stores it."""

    name: str
    type: FeatureType
    context: bool = False
    serve_as: int | float | str | None = None

    separator: str = "|"
    format: str = PLAIN
    missing: tuple[str, ...] = MISSING_SPELLINGS
    boolean: bool = False

    dim: int = 0
    stacked: bool = False
    """Whether its table is fixed, as Deep Crossing's are for small features."""
    known: int = 0
    """Values, list items or text tokens in the vocabulary."""
    knots: tuple[float, ...] = ()
    """A number's quantiles, as asinh(x)."""

    @property
    def is_bag(self) -> bool:
        return self.type in ("list", "text")

    @property
    def rows(self) -> int:
        """Rows of its embedding table: missing, unknown, then one for each value or knot."""
        return 2 + self.known + len(self.knots)
