"""The cells that a query asks for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from ..gaussian._names import Names
from ._cells import MOST_CELLS, Cells, all_of, shape_of_all
from ._columns import framed_cells, is_frame, listed_cells
from ._domains import Extent
from ._structure import Structure

MOST_ASKED = 5000
"""A query's covariance is dense: 0.2 GB at this size, and a few times that while it is computed."""


def queried(
    structure: Structure, extent: Extent, texts: Sequence[str]
) -> tuple[tuple[str, ...], list[Cells]]:
    """The names too. An atom with logical variables stands for all its instances."""
    names, found, remedy = [], [], "A query's covariance is dense; `marginals` gives every mean and variance"
    for text in texts:
        selection = structure.select(text, extent)
        found.append(cells := all_of(selection, shape_of_all(selection, extent, text, MOST_ASKED, remedy)))
        names += instances(structure, extent, cells) if selection.free else [text]
        if len(names) > MOST_ASKED:
            break
    if not 0 < len(names) <= MOST_ASKED:
        raise InputError(f"a query takes 1 to {MOST_ASKED:,} ground atoms. {remedy}")
    return Names(names).as_tuple, found  # pyright: ignore[reportReturnType]


def instances(structure: Structure, extent: Extent, cells: Cells) -> list[str]:
    rows = (
        zip(*(cells.flat(axis).tolist() for axis in cells.positions), strict=True)
        if cells.positions
        else [()]
    )
    return [structure.written(cells.quantity, row, extent.domains) for row in rows]


def picked(structure: Structure, extent: Extent, text: str, at: Any) -> Cells:
    selection = structure.select(text, extent)
    if at is None:
        return all_of(selection, shape_of_all(selection, extent, text, MOST_CELLS, "Pick some with `at=`"))
    if is_frame(at):
        return framed_cells(selection, at, extent, text)
    if len(selection.free) == 1 and not (isinstance(at, tuple) and len(at) == 1 and np.ndim(at[0])):
        at = (at,)
    if not isinstance(at, tuple):
        raise InputError(
            f"{text}: `at` needs a frame, or a tuple with a column for each of {list(selection.free)}"
        )
    return listed_cells(selection, at, extent, text)


def every_atom(structure: Structure, extent: Extent, draws: int) -> list[Cells]:
    texts = [structure.written(atom, (), extent.domains) for atom in structure.atoms]
    most, remedy = MOST_CELLS // 4 // max(draws, 1), "To draw some of them, use `query(...).sample`"
    return [
        all_of(
            selection := structure.select(text, extent), shape_of_all(selection, extent, text, most, remedy)
        )
        for text in texts
    ]
