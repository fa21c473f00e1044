"""Atoms and constraints as text, written as in PSL."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from .._errors import InputError

_WORD = r"[^\W\d]\w*"
_CONSTANT = r"""-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARGUMENT = rf"(?:\+\s*)?{_WORD}|{_CONSTANT}"
_ATOM = re.compile(
    rf"\s*({_WORD})\s*(?:\(\s*((?:{_ARGUMENT})(?:\s*,\s*(?:{_ARGUMENT}))*)?\s*\))?"
    rf"((?:\s*/\s*\|\s*{_WORD}\s*\|)*)\s*"
)
_COMPARISON = rf"({_WORD})\s*(!=|==)\s*({_WORD}|{_CONSTANT})"
_CONSTRAINTS = re.compile(rf"\s*{_COMPARISON}(?:\s*&&?\s*{_COMPARISON})*\s*")
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r"}

Object = int | str
"""A position, or a name."""


class LogicalVariable(NamedTuple):
    name: str
    is_summed: bool = False


Argument = LogicalVariable | Object


class Atom(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    divisors: tuple[str, ...] = ()  # the logical variables in `/ |X|`


class Comparison(NamedTuple):
    variable: str
    is_equal: bool
    other: Argument


def parse_atom(text: Any) -> Atom:
    if not isinstance(text, str) or not (atom := _parse_atom(text)):
        raise InputError(
            f'cannot read the atom {text!r}; atoms look like "R", "L(X, 3)", "Market(\'auto\')", '
            'the sum "R(+X)" or the mean "R(+X) / |X|"'
        )
    return atom


@lru_cache(maxsize=4096)
def _parse_atom(text: str) -> Atom | None:
    if not (match := _ATOM.fullmatch(text)):
        return None
    arguments = tuple(map(_argument, re.findall(_ARGUMENT, match[2] or "")))
    return Atom(match[1], arguments, tuple(re.findall(_WORD, match[3])))


def texts_of(atoms: Any) -> tuple[str, ...]:
    """One atom or several, each checked."""
    texts = tuple(atoms) if isinstance(atoms, Iterable) and not isinstance(atoms, str) else (atoms,)
    for text in texts:
        parse_atom(text)
    return tuple(map(str, texts))


def parse_constraints(text: Any) -> list[Comparison]:
    if text is None or text == "":
        return []
    if not isinstance(text, str) or not _CONSTRAINTS.fullmatch(text):
        raise InputError(f"cannot read the constraint {text!r}; write it as \"S != 'stock' & B != 0\"")
    return [Comparison(name, sign == "==", _argument(to)) for name, sign, to in re.findall(_COMPARISON, text)]


def _argument(text: str) -> Argument:
    if text[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: _ESCAPED.get(escape[1], escape[1]), text[1:-1])
    if text[0] == "-" or text[0].isdigit():
        return int(text)
    return LogicalVariable(text.lstrip("+").strip(), text[0] == "+")


def quoted(name: str) -> str:
    return "'" + name.replace("\\", "\\\\").replace("'", "\\'") + "'"


def written(name: str, arguments: tuple[str, ...] | list[str]) -> str:
    return f"{name}({', '.join(arguments)})" if arguments else name
