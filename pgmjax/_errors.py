"""What pgmjax raises and warns."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .hinge._solution import Solution

EXAMPLES_SHOWN = 5


class InputError(ValueError):
    """A rule, table, config or array that cannot be used. The message says where and why."""


class SolveError(RuntimeError):
    """A solve that ended without a certified answer. `solution` holds its status and last iterate."""

    def __init__(self, message: str, solution: "Solution | None" = None):
        super().__init__(message)
        self.solution = solution


class ProgramWarning(UserWarning):
    """A program that runs, but perhaps not as meant, or not as it does in PSL."""


def warn(message: str) -> None:
    warnings.warn(message, ProgramWarning, stacklevel=2)


def some_of(examples: Sequence[str], total: int, separator: str = ", ") -> str:
    """The first few examples, and how many are left out."""
    shown = examples[:EXAMPLES_SHOWN]
    rest = [f"and {total - len(shown):,} more"] if total > len(shown) else []
    return separator.join([*shown, *rest])


@contextmanager
def numbers_expected(what: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"{what}: expected an array of numbers, but {error}") from None
