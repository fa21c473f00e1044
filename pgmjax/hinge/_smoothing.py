"""Linear hinges with a rounded kink, so that the MAP state moves with their weights."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._xla import add_at, take
from ._layout import Block, Chunks
from ._mrf import HingeMRF
from ._plan import Couplings, Knots
from ._terms import EQUALITY


@jax.jit
def smoothed(mrf: HingeMRF, width: Float[ArrayLike, ""]) -> HingeMRF:
    """Each linear hinge becomes Huber's: a squared hinge that grows linearly beyond `width`.

    Presolve's pieces cannot take knots that depend on the width, so every ground rule gets a term,
    apart from the squared ones that the pieces hold.
    """
    width = jnp.asarray(width, mrf.weights.dtype)
    plan = mrf.plan._replace(
        squared=jnp.ones_like(mrf.plan.squared),
        couplings=_couplings(mrf, width),
        knots=_squared_knots(mrf) if 2 in mrf.powers else _no_knots(mrf),
    )
    weights = jnp.where(mrf.squared, mrf.weights, mrf.weights / (2 * width))
    return replace(mrf, weights=weights, plan=plan, powers=frozenset({2}))


def smoothed_term_count(mrf: HingeMRF) -> int:
    return mrf.terms.rule.shape[-1] + 1  # the extra one keeps every array from being empty


def _couplings(mrf: HingeMRF, width: Float[Array, ""]) -> Couplings:
    terms, count, hard = mrf.terms, smoothed_term_count(mrf), len(mrf.weights)
    has_hard = mrf.plan.couplings.origin is not None
    term, variable, coefficient, offset = (
        jnp.pad(part, (0, 1))
        for part in (terms.term, take(mrf.variable, terms.atom), terms.coefficient, terms.offset)
    )
    kind, position = jnp.pad(terms.rule, (0, 1), constant_values=EQUALITY), jnp.arange(count, dtype=jnp.int32)
    rule, origin = jnp.where(kind < 0, hard + (not has_hard), kind), None
    if (in_pieces := mrf.plan.in_pieces) is not None:
        rule = jnp.where(jnp.pad(in_pieces, (0, 1)) & take(mrf.plan.squared, rule), hard + 1, rule)
    if has_hard:
        is_hard = jnp.stack([kind < 0, kind == EQUALITY])
        origin = jnp.where(is_hard, position, -1)
        rule = jnp.concatenate([rule, jnp.where(is_hard[1], hard, hard + 1).astype(rule.dtype)])
    row_size = add_at(count, term, abs(coefficient).astype(offset.dtype))
    return Couplings(
        blocks=(),
        long_rows=Chunks(Block(variable[None], coefficient[None]), term),
        transposed=Chunks(Block(term[None], coefficient[None]), variable),
        offset=offset,
        inputs=terms.inputs,
        row_size=jnp.where(row_size > 0, row_size, 1),
        squared=kind >= 0,
        kinks=jnp.where(kind < 0, position, -1) if has_hard else None,
        origin=origin,
        slot=jnp.arange(len(rule), dtype=jnp.int32),
        rule=rule,
        reach=jnp.where(take(mrf.plan.squared, rule[:count]), jnp.inf, width),
    )


def _squared_knots(mrf: HingeMRF) -> Knots:
    knots, squared = mrf.plan.knots, mrf.plan.squared
    rule = jnp.where(take(squared, knots.rule), knots.rule, len(mrf.weights) + 1)
    return knots._replace(rule=rule, constant=jnp.where(squared, knots.constant, 0))


def _no_knots(mrf: HingeMRF) -> Knots:
    zeros, piece = jnp.zeros_like(mrf.plan.initial), jnp.arange(len(mrf.plan.initial), dtype=jnp.int32)
    return Knots(
        first=piece,
        last=piece,
        search_depth=None,
        variable=piece,
        start=zeros,
        end=zeros + 1,
        is_last=zeros == 0,
        slot=piece[:1],
        rule=piece[:1] + len(mrf.weights) + 1,
        scale=zeros[:1],
        constant=jnp.zeros_like(mrf.plan.knots.constant),
    )
