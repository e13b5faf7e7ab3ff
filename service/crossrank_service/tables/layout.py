"""The options that settle how an ambiguous text file is read."""

import io
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class Layout(BaseModel):
    """How a text file is laid out. Whatever is left unset is found from the file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The column names of a delimited file that has no header."""
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    """UTF-8 unless given."""
    skip: int | None = Field(default=None, ge=0)
    """The number of lines above the header."""

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value == r"\t" else value
        if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n\0'):
            raise ValueError(f'must be one ASCII character, such as ";" or "\\t", not {value!r}')
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), value or "utf-8")
        except LookupError:
            raise ValueError(f'{value!r} is not an encoding like "cp1252" or "utf-16"') from None
        return value
