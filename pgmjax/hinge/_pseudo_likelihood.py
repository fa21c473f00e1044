"""Each variable's density given all the others, normalised by quadrature."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._xla import add_at, take
from ._active_set import weighted
from ._mrf import HingeMRF, State
from ._pieces import Variables, weigh_pieces
from ._solve import conditions_of
from ._sparse import multiply

HALVINGS = 18
NEGLIGIBLE_ENERGY = 12.0
"""This far above its least energy, a density adds nothing to its integral."""
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
NARROWEST = 1e-4
"""A variable that hard rules leave less room than this has no density, and is left out."""


@jax.jit
def conditional_surprises(mrf: HingeMRF, state: State) -> Float[Array, " targets"]:
    """`-log p(y_i | the other targets)`. Tied targets move together; other hard equalities are ignored."""
    conditional = _Conditional(mrf, state)
    fixed = _Conditional(*lax.stop_gradient((mrf, state)))
    low, high = fixed.feasible_interval()
    has_room = high - low > NARROWEST
    mode, ends = fixed.support(low, jnp.where(has_room, high, low + 1))

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def log_mass(node: tuple[Array, Array, Array]) -> Variables:
        side, place, weight = node
        span = ends[side] - mode
        return jnp.log(weight * abs(span)) - conditional.energy(mode + place * span)

    places, weights = (np.tile(x / 2, 2).astype(state.dtype) for x in (NODES + 1, NODE_WEIGHTS))
    sides = np.repeat(np.arange(2, dtype=np.int32), len(NODES))
    surprise = conditional.energy(conditional.y) + jax.nn.logsumexp(
        lax.map(log_mass, (sides, places, weights)), axis=0
    )
    return take(jnp.where(has_room, surprise, 0), mrf.variable)


class _Conditional:
    """The energy along each variable's axis, through one state. Arrays follow the transposed chunks."""

    def __init__(self, mrf: HingeMRF, state: State):
        plan, conditions = mrf.plan, conditions_of(mrf, state)
        couplings, (_, sides, offset, _) = plan.couplings, weighted(plan, conditions)
        (term, coefficient), self.variable = couplings.transposed
        self.y, self.coefficient = jnp.nan_to_num(conditions.held), coefficient.astype(state.dtype)
        self.pieces = weigh_pieces(plan.knots, conditions.soft_weights)
        residual = multiply(couplings, self.y) + offset
        self.residual, self.squared = residual[term], couplings.squared[term]
        self.sides = jnp.where(self.coefficient[None] != 0, sides[:, term], 0)
        self.hard = None if couplings.origin is None else couplings.origin[:, term] >= 0

    def energy(self, t: Variables) -> Variables:
        residual = self.residual + self.coefficient * take(t - self.y, self.variable)[None]
        cost = jnp.where(residual > 0, *self.sides) * jnp.where(self.squared, residual**2, abs(residual))
        own = self.pieces.cost(t, self.pieces.containing(lax.stop_gradient(t)))
        return own + add_at(len(t), self.variable, cost.sum(0))

    def feasible_interval(self) -> tuple[Variables, Variables]:
        low, high = jnp.zeros_like(self.y), jnp.ones_like(self.y)
        if self.hard is None:
            return low, high
        one_sided = (self.hard[0] != self.hard[1]) & (self.coefficient != 0)
        is_ceiling = self.hard[0] == (self.coefficient > 0)
        edge = take(self.y, self.variable)[None] - self.residual / self.coefficient
        low = low.at[self.variable].max(jnp.where(one_sided & ~is_ceiling, edge, 0).max(0))
        high = high.at[self.variable].min(jnp.where(one_sided & is_ceiling, edge, 1).min(0))
        return low, high

    def support(self, low: Variables, high: Variables) -> tuple[Variables, Float[Array, "2 variables"]]:
        """The mode, often a kink, and where the mass ends on each side. Quadrature wants smooth spans."""
        mode = _bisect(lambda t: jax.jvp(self.energy, [t], [jnp.ones_like(t)])[1] < 0, low, high)
        level = self.energy(mode) + NEGLIGIBLE_ENERGY
        return mode, lax.map(
            lambda end: _bisect(lambda t: self.energy(t) <= level, mode, end), jnp.stack([low, high])
        )


def _bisect(holds: Callable[[Variables], Array], inside: Variables, outside: Variables) -> Variables:
    """Just past where a condition stops holding, on the way from `inside` to `outside`."""

    def halve(_: Array, ends: tuple[Variables, Variables]) -> tuple[Variables, Variables]:
        middle = (ends[0] + ends[1]) / 2
        held = holds(middle)
        return jnp.where(held, middle, ends[0]), jnp.where(held, ends[1], middle)

    return lax.fori_loop(0, HALVINGS, halve, (inside, outside))[1]
