"""Users' columns of positions or names, read as cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InputError, numbers_expected
from .._xla import is_traced
from ._cells import Cells, Positions, cells_of
from ._domains import Extent, as_text
from ._structure import Selection


def listed_cells(selection: Selection, columns: Sequence[Any], extent: Extent, text: str) -> Cells:
    """From a user's columns, which hold positions, or names if they are text."""
    if len(columns) != len(free := selection.free):
        raise InputError(f"{text} needs a column of positions for each of {list(free)}; found {len(columns)}")
    pairs = zip(columns, free.values(), strict=True)
    positions = [_positions(column, domain, extent, text, by_name=False) for column, domain in pairs]
    try:
        return cells_of(selection, positions)
    except ValueError:
        raise InputError(
            f"{text}: the columns differ in shape: {[each.shape for each in positions]}"
        ) from None


def framed_cells(selection: Selection, frame: Any, extent: Extent, text: str) -> Cells:
    """From a frame with a column for each logical variable, of names if its objects have any."""

    def positions(label: str, domain: int) -> Positions:
        return _positions(
            column_of(frame, label, text), domain, extent, text, bool(extent.domains.objects[domain])
        )

    for argument, domain in zip(selection.arguments, selection.domains, strict=True):
        label = extent.domains.labels[domain]
        if (
            isinstance(argument, int)
            and label in _labels(frame)
            and (positions(label, domain) != argument).any()
        ):
            raise InputError(f"{text}: the table's column {label!r} has other objects than this one")
    return cells_of(selection, [positions(*each) for each in selection.free.items()])


def is_frame(table: Any) -> bool:
    return hasattr(table, "shape") and hasattr(table, "columns")


def _labels(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", frame.columns))


def column_of(frame: Any, label: str, text: str) -> Any:
    if (labels := _labels(frame)).count(label) != 1:
        raise InputError(f"{text}: the table needs one column called {label!r}; it has {labels}")
    return frame[label]


def _positions(column: Any, domain: int, extent: Extent, text: str, by_name: bool) -> Positions:
    if is_traced(column):
        raise InputError(f"{text}: positions must be known outside `jit`; plan them once with `evidence`")
    if np.ma.is_masked(column) or isinstance(column, slice):
        raise InputError(f"{text}: a column needs a position or a name in every row")
    is_series, objects = hasattr(column, "to_numpy"), extent.domains.objects[domain]
    with numbers_expected(f"the positions in {text}"):
        column = np.asarray(column)
    if (
        is_series
        and not by_name
        and column.dtype.kind in "iuf"
        and objects
        and str(objects.labels[0]).isdigit()
    ):
        raise InputError(
            f"{text}: this Series could hold positions or names. Pass `.to_numpy()` for positions, "
            "and a frame or text for names"
        )
    if by_name or column.dtype.kind in "OUT":
        return _by_name(column, domain, extent, text)
    if column.dtype.kind not in "iu" and (column.dtype.kind != "f" or not np.all(column % 1 == 0)):
        raise InputError(f"{text}: positions must be whole numbers; found {column.dtype} values")
    if column.size:
        extent.check(domain, int(column.min()), int(column.max()), text)
    return column.astype(np.int64)


def _by_name(column: np.ndarray, domain: int, extent: Extent, text: str) -> Positions:
    import pandas as pd

    codes, distinct = pd.factorize(column.ravel())
    if (codes < 0).any():
        raise InputError(f"{text}: row {codes.argmin()} has no object for {extent.domains.labels[domain]}")
    objects, names = extent.domains.objects[domain], as_text(distinct)
    if objects is None and pd.api.types.infer_dtype(distinct) in ("integer", "empty"):
        return _positions(column.astype(np.int64), domain, extent, text, False)
    positions = pd.Index(objects.labels if objects else []).get_indexer(pd.Index(names))
    if (positions < 0).any():
        extent.position(domain, names[positions.argmin()], text)
    return positions[codes].reshape(column.shape)
