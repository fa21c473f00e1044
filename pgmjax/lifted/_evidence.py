"""Evidence as users give it, read into a pattern and arrays of values."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Float

from .._errors import InputError
from .._kept import Kept
from .._shapes import shape_of
from ..gaussian._arrays import aligned, in_type, named_columns, numbers, stack
from ..gaussian._module import Module
from ._cells import Cells, all_of
from ._columns import column_of, framed_cells, is_frame, listed_cells
from ._domains import Extent
from ._pattern import Pattern, Source
from ._structure import Selection, Structure
from ._syntax import parse_atom

Values = Float[Array | np.ndarray, "*batch cells"]

MOST_REMEMBERED = 2**17
"""Up to this many values, a pattern is recognised when it comes again."""

_patterns = Kept()
_selected, _whole = lru_cache(maxsize=256)(Structure.select), lru_cache(maxsize=64)(all_of)


class LiftedEvidence(Module):
    """Evidence whose pattern is planned, from a model's `evidence`. Its values are its only leaves.

    Attributes:
        values: Those of the ground atoms side by side, and then those of each other entry.
    """

    values: tuple[Values, ...]
    pattern: Pattern = eqx.field(static=True, repr=False)

    def with_values(self, values: Mapping[str, Any]) -> "LiftedEvidence":
        """Other values, which may be traced, for some of the same entries. Gaps stay where they were."""
        sources, arrays, dtype = self.pattern.sources, list(self.values), self.values[0].dtype
        numbers_of, singles = {parse_atom(source.text): at for at, source in enumerate(sources)}, {}
        ground = len(sources) - len(arrays) + 1
        for text, entry in _entries(values).items():
            if (number := numbers_of.get(parse_atom(text))) is None:
                raise InputError(
                    f"{text} is not among the entries {[source.text for source in sources][:20]}"
                )
            cells = sources[number].cells
            if number < ground:
                singles[number] = entry
            elif isinstance(entry, tuple) or is_frame(entry) or (cells.is_whole and hasattr(entry, "iloc")):
                raise InputError(f"{text}: `with_values` takes an array of values, in the order first given")
            else:
                arrays[number - ground + 1] = _flattened(entry, cells.shape, text, dtype)
        if singles:
            places = np.array(list(singles))
            new = stack({sources[at].text: singles[at] for at in singles}, places, ground, dtype)
            arrays[0] = jnp.where(np.isin(np.arange(ground), places), new, arrays[0])
        if self.pattern.varies:  # each row's gaps are known only from its values
            shape_of(self.batch, *(each.shape[:-1] for each in arrays), what="the old and the new batch")
            arrays = [
                jnp.where(jnp.isnan(old), np.nan, new) for old, new in zip(self.values, arrays, strict=True)
            ]
        return LiftedEvidence._assembled(values=tuple(arrays), pattern=self.pattern).on_device()

    def on_device(self) -> "LiftedEvidence":
        values = tuple(_copied(x) if isinstance(x, np.ndarray) else x for x in self.values)
        return LiftedEvidence._assembled(values=values, pattern=self.pattern)

    @property
    def batch(self) -> tuple[int, ...]:
        shapes = {each.shape[:-1] for each in self.values}
        return shapes.pop() if len(shapes) == 1 else shape_of(*shapes, what="the batches of the evidence")

    def table(self) -> Float[np.ndarray, "*batch given"]:
        """All the values, on the host."""
        batch = self.batch
        return np.concatenate([np.broadcast_to(each, (*batch, each.shape[-1])) for each in self.values], -1)

    def is_usable(self) -> bool:
        table = self.table()
        gaps = np.isnan(table).sum(-1) if not self.pattern.varies else 0
        return not (np.isinf(table).any() or np.any(gaps > self.pattern.given - self.pattern.count))

    def describe_first(self, is_bad: Callable[[np.ndarray], np.ndarray], row: tuple[int, ...]) -> str:
        """The first observed cell with such a value. The `row` may begin with axes that the batch lacks."""
        places, values = np.concatenate(self.pattern.places), self.table()[row[len(row) - len(self.batch) :]]
        return self.pattern.describe(places[is_bad(values[places]).argmax()])


def read(evidence: Any, structure: Structure, extent: Extent, dtype: np.dtype) -> LiftedEvidence:
    if isinstance(evidence, LiftedEvidence):
        evidence.pattern.check_fits(structure, extent)
        return evidence
    singles, ground, bulk, arrays = {}, [], [], []
    select = Structure.select if extent.is_traced else _selected  # a trace must note what it assumes
    for text, entry in _entries(evidence).items():
        if not (selection := select(structure, text, extent)).free:
            singles[text] = entry
            ground.append((text, _whole(selection, ())))
            continue
        cells, values = _cells_and_values(selection, entry, extent, text)
        bulk.append((text, cells))
        arrays.append(_flattened(values, cells.shape, text, dtype))
    arrays.insert(
        0, stack(singles, np.arange(len(singles)), len(singles), dtype) if singles else np.zeros(0, dtype)
    )
    masks, varies = zip(*map(_seen, arrays), strict=True)
    apart = [None if masks[0] is None or masks[0][at] else masks[0][at : at + 1] for at in range(len(ground))]
    sources = [
        Source(text, cells, seen)
        for (text, cells), seen in zip(ground + bulk, [*apart, *masks[1:]], strict=True)
    ]

    def make() -> Pattern:
        return Pattern(sources, any(varies), structure, extent)

    is_small = sum(each.shape[-1] for each in arrays) <= MOST_REMEMBERED
    key = structure, extent.domains, any(varies), *map(_fingerprint, sources if is_small else [])
    return LiftedEvidence._assembled(
        values=tuple(arrays), pattern=_patterns(key, make) if is_small else make()
    )


def _copied(values: np.ndarray) -> Array:
    """On a CPU the device shares a host array's memory, and would see later changes to the caller's."""
    copy = aligned(values.shape, values.dtype)
    copy[...] = values
    return jax.device_put(copy)


def _entries(evidence: Any) -> Mapping[Any, Any]:
    if (entries := named_columns({} if evidence is None else evidence)) is None:
        raise InputError(
            f"evidence maps atoms to values, as in {{'R(3)': 1.5}}; found {type(evidence).__name__}"
        )
    return entries


def _cells_and_values(selection: Selection, entry: Any, extent: Extent, text: str) -> tuple[Cells, Any]:
    if isinstance(entry, tuple):
        if all(map(np.isscalar, entry)):
            raise InputError(f"{text}: a tuple begins with columns of positions. For values, use a list")
        return listed_cells(selection, entry[:-1], extent, text), entry[-1]
    if is_frame(entry):
        return framed_cells(selection, entry, extent, text), column_of(entry, "value", text)
    if hasattr(entry, "iloc"):
        raise InputError(
            f"{text}: a Series could be meant by position or by name. Pass `.to_numpy()` for all objects "
            'in order, or a frame with a column for each logical variable and one called "value"'
        )
    values, shape = numbers(entry, f"the values of {text}"), tuple(map(extent.size, selection.free.values()))
    _check_shape(values, shape, text)  # before a position is made for each of a billion objects
    return (_whole if math.prod(shape) <= MOST_REMEMBERED else all_of)(selection, shape), values


def _flattened(entry: Any, shape: tuple[int, ...], text: str, dtype: np.dtype) -> Values:
    values = numbers(entry, f"the values of {text}")
    _check_shape(values, shape, text)
    return in_type(values, dtype).reshape(*values.shape[: values.ndim - len(shape)], math.prod(shape))


def _check_shape(values: Any, shape: tuple[int, ...], text: str) -> None:
    if shape and values.shape[-len(shape) :] != shape:
        raise InputError(
            f"{text} needs values of shape {shape}, after any axes of a batch; found {values.shape}. "
            "For some of its cells, give a tuple of position columns and then values"
        )


def _seen(values: Values) -> tuple[np.ndarray | None, bool]:
    """Which cells have a value in some row, unless all do in all rows, and whether the rows differ."""
    if (
        not values.size
        or isinstance(values, Tracer)
        or (seen := np.equal(host := np.asarray(values), host)).all()
    ):
        return None, False
    if seen.ndim == 1:
        return seen, False
    seen = seen.reshape(-1, seen.shape[-1])
    return np.asarray(seen.any(0)), bool((seen != seen[0]).any())


def _fingerprint(source: Source) -> Hashable:
    text, cells, seen = source
    positions = [] if cells.is_whole else [(axis.shape, axis.tobytes()) for axis in cells.positions]
    return text, cells.shape, None if seen is None else np.packbits(seen).tobytes(), *positions
