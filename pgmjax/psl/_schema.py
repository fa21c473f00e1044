"""Predicates as they are declared: argument types, data and evaluators."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import InputError
from ._evaluators import Evaluator
from ._sources import Table

TEXT, INTEGER, REAL = "VARCHAR", "BIGINT", "DOUBLE"
DESCRIPTIONS = {TEXT: "text", INTEGER: "an integer", REAL: "a number"}
# DuckDB and Python would both read 409_0 as 4090, so numbers are matched before they are converted.
PATTERNS = {INTEGER: r" *[+-]?[0-9]+ *", REAL: r" *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)? *"}

_TYPES = {
    "uniquestringid": TEXT,
    "string": TEXT,
    "str": TEXT,
    "uniqueintid": INTEGER,
    "integer": INTEGER,
    "long": INTEGER,
    "int": INTEGER,
    "double": REAL,
    "float": REAL,
}


def sql_type(kind: type | str) -> str:
    name = getattr(kind, "__name__", str(kind))
    if name.lower() not in _TYPES:
        raise InputError(
            f"unknown argument type {name!r}; expected str, int, float, "
            "UniqueStringID, UniqueIntID, String, Integer, Long or Double"
        )
    return _TYPES[name.lower()]


def convert(text: str, kind: str) -> str | int | float | None:
    """A constant's value under a type, or None if it has none."""
    if kind == TEXT:
        return text
    if not re.fullmatch(PATTERNS[kind], text):
        return None
    if kind == INTEGER:
        return int(text) if abs(float(text)) < 2**64 and -(2**63) <= int(text) < 2**63 else None
    return float(text) if math.isfinite(float(text)) else None


def split_arity(key: str) -> tuple[str, int | None]:
    """`Name` or `Name/arity`, taken apart."""
    match = re.fullmatch(r"(\w+)(?:/([1-9][0-9]{0,2}))?", key, re.ASCII) if isinstance(key, str) else None
    if not match or match[1][0].isdigit():
        raise InputError(f"{key!r} is not a predicate; expected a name such as 'Knows' or 'Knows/2'")
    return match[1], int(match[2]) if match[2] else None


@dataclass(frozen=True)
class Predicate:
    name: str  # as the user wrote it
    types: tuple[str, ...]
    open: bool
    observations: Sequence[Table] = ()
    targets: Sequence[Table] = ()
    truth: Sequence[Table] = ()
    evaluators: Sequence[Evaluator] = ()

    @property
    def key(self) -> str:
        return self.name.upper()

    @property
    def without_data(self) -> "Predicate":
        return Predicate(self.name, self.types, self.open)
