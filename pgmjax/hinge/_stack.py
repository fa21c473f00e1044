"""Different graphs, padded to one shape."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Int

from .._errors import InputError
from ._layout import NARROW, Block, Chunks, rounded_up
from ._mrf import HingeMRF, check_model
from ._terms import INEQUALITY

_SPARE_PIECE = {"variable": 0, "start": 0, "end": 1, "is_last": True}


def stack(mrfs: Sequence[HingeMRF], *, like: HingeMRF | None = None) -> HingeMRF:
    """Groundings of one program as a batch, for `map_state`, the losses, `fit` or `jax.vmap`.

    Targets and inputs are padded at the end, to the longest of each; padded targets come out as 0.
    `batch.pad(truths)` pads other arrays to match.

    Args:
        mrfs: The graphs.
        like: A stack whose shape to take, so that both share a compilation. One of all the graphs fits any
            minibatch of them.
    """
    if isinstance(mrfs, HingeMRF) or not (mrfs := list(mrfs)):
        raise InputError("expected a list of at least one HingeMRF")
    relatives = mrfs if like is None else [*mrfs, like]
    _check_alike(relatives)
    if any(mrf.is_stack or np.ndim(x) > 1 for mrf in mrfs for x in (mrf.weights, *mrf.inputs.values())):
        raise InputError("expected single graphs; one of these is a batch already")
    overlap = any(mrf.hard_rules_overlap for mrf in relatives)
    members = [
        replace(_in_one_layout(jax.tree.map(np.asarray, mrf)), hard_rules_overlap=overlap) for mrf in mrfs
    ]
    sizes = _common_sizes(members) if like is None else replace(_sizes_of(like), hard_rules_overlap=overlap)
    for number, member in enumerate(members):
        if not jax.tree.all(jax.tree.map(lambda x, size: _length(x) <= size, member, sizes)):
            raise InputError(
                f"graph {number}, {mrfs[number]!r}, does not fit `like`, {like!r}. "
                "Make `like` by stacking all the graphs"
            )
    padded = [_padded(member, sizes) for member in members]
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *padded))


def _check_alike(mrfs: Sequence[HingeMRF]) -> None:
    for mrf in mrfs:
        check_model(mrf)
    kinds = {
        f"{mrf.weights.shape[-1]} {mrf.weights.dtype} weight(s), powers {sorted(mrf.powers)} "
        f"and inputs {sorted(mrf.inputs)}"
        for mrf in mrfs
    }
    if len(kinds) > 1:
        raise InputError(f"a stack needs groundings of one program; found {'; '.join(sorted(kinds))}")


def _length(array: np.ndarray) -> int:
    return array.shape[-1] if array.ndim else 0


def _common_sizes(members: Sequence[HingeMRF]) -> HingeMRF:
    """A model with the length of its last axis in place of each array."""
    longest = jax.tree.map(lambda *leaves: max(map(_length, leaves)), *members)
    terms, plan = jax.tree.map(rounded_up, (longest.terms, longest.plan))
    return replace(longest, terms=terms, plan=plan)


def _sizes_of(like: HingeMRF) -> HingeMRF:
    return jax.tree.map(lambda x: x.shape[-1] if x.ndim > 1 else 0, like if like.is_stack else stack([like]))


def _in_one_layout(mrf: HingeMRF) -> HingeMRF:
    """Presolve fits the layout to a graph. This one has every optional part, and all its rows in chunks."""
    couplings, knots, dtype = mrf.plan.couplings, mrf.plan.knots, mrf.weights.dtype
    starts = np.cumsum([0, *(block.columns.shape[1] for block in couplings.blocks)], dtype=np.int32)
    rows = [
        Chunks(block, np.arange(start, end, dtype=np.int32))
        for block, start, end in zip(couplings.blocks, starts, starts[1:], strict=False)
    ]
    if couplings.long_rows is not None:
        rows.append(couplings.long_rows._replace(row=couplings.long_rows.row + starts[-1]))

    def input_chunks(chunks: Chunks | None) -> Chunks | None:
        return _rechunked([chunks] if chunks else [], 1, dtype) if mrf.inputs else None

    no_origin = np.full((2, len(couplings.offset)), -1, np.int32)
    couplings = couplings._replace(
        blocks=(),
        long_rows=_rechunked(rows, NARROW, dtype),
        transposed=_rechunked([couplings.transposed], NARROW, dtype),
        inputs=input_chunks(couplings.inputs),
        kinks=np.zeros(0, np.int32) if couplings.kinks is None else couplings.kinks,
        origin=no_origin if couplings.origin is None else couplings.origin,
    )
    pieces = len(knots.start) + 1  # the last is left for the variables that padding adds
    knots = knots._replace(
        **{name: _lengthened(getattr(knots, name), pieces, fill) for name, fill in _SPARE_PIECE.items()},
        search_depth=np.zeros((), np.int32) if knots.search_depth is None else knots.search_depth,
    )
    return replace(
        mrf,
        terms=mrf.terms._replace(
            coefficient=mrf.terms.coefficient.astype(dtype), inputs=input_chunks(mrf.terms.inputs)
        ),
        plan=mrf.plan._replace(couplings=couplings, knots=knots),
    )


def _rechunked(parts: Sequence[Chunks], width: int, dtype: np.dtype) -> Chunks:
    cut = [Chunks(Block(np.zeros((width, 0), np.int32), np.zeros((width, 0), dtype)), np.zeros(0, np.int32))]
    for (columns, coefficients), row in parts:
        for first in range(0, len(columns), width):
            places = slice(first, first + width)
            used = coefficients[places].any(axis=0)
            block = (
                _lengthened(x[places, used].T, width, 0).T for x in (columns, coefficients.astype(dtype))
            )
            cut.append(Chunks(Block(*block), row[used]))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=-1), *cut)


def _padded(mrf: HingeMRF, sizes: HingeMRF) -> HingeMRF:
    couplings, terms = mrf.plan.couplings, mrf.terms
    side, position = np.divmod(couplings.slot, len(couplings.offset))
    couplings = couplings._replace(slot=side * sizes.plan.couplings.offset + position)
    if couplings.inputs and terms.inputs:
        starts = np.cumsum([0, *map(int, sizes.inputs.values())])
        moved = np.concatenate(
            [start + np.arange(len(x)) for start, x in zip(starts, mrf.inputs.values(), strict=False)]
        )
        couplings = couplings._replace(inputs=_renumbered(couplings.inputs, moved))
        terms = terms._replace(inputs=_renumbered(terms.inputs, moved))
    mrf = replace(mrf, terms=terms, plan=mrf.plan._replace(couplings=couplings))
    return jax.tree.map(_lengthened, mrf, sizes, _fills(mrf, sizes))


def _renumbered(chunks: Chunks, columns: Int[np.ndarray, " columns"]) -> Chunks:
    return chunks._replace(
        block=chunks.block._replace(columns=columns[chunks.block.columns].astype(np.int32))
    )


def _fills(mrf: HingeMRF, sizes: HingeMRF) -> HingeMRF:
    """What to pad each array with, so that the padding costs nothing and binds nothing."""
    zeros, no_rule, piece = jax.tree.map(lambda _: 0, mrf), len(mrf.weights) + 1, sizes.plan.knots.start - 1
    plan = zeros.plan._replace(
        couplings=zeros.plan.couplings._replace(row_size=1, kinks=-1, origin=-1, rule=no_rule),
        knots=zeros.plan.knots._replace(first=piece, last=piece, rule=no_rule, **_SPARE_PIECE),
        incidence=zeros.plan.incidence._replace(rule=no_rule),
    )
    return replace(
        zeros, variable=sizes.plan.initial - 1, terms=zeros.terms._replace(rule=INEQUALITY), plan=plan
    )


def _lengthened(array: np.ndarray, size: int, fill: int) -> np.ndarray:
    if not array.ndim:
        return array
    result = np.full((*array.shape[:-1], size), fill, array.dtype)
    result[..., : array.shape[-1]] = array
    return result
