"""Each variable's density given all the others, normalised by quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ._active_set import weighted
from ._mrf import HingeMRF, State
from ._pieces import Variables, weigh_pieces
from ._solve import conditions_of
from ._sparse import multiply
from ._xla import add_at, take

GRID = np.linspace(0, 1, 10)
MOST_ZOOMS = 12
NEGLIGIBLE_ENERGY = 15.0
"""This far above its least energy, a density adds nothing to its integral."""
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)
NARROWEST = 1e-4
"""A variable that hard rules leave less room than this has no density, and is left out."""


@jax.jit
def conditional_surprises(mrf: HingeMRF, state: State) -> Float[Array, " targets"]:
    """`-log p(y_i | the other targets)`. Tied targets move together; other hard equalities are ignored."""
    conditional = _Conditional(mrf, state)
    fixed = _Conditional(*lax.stop_gradient((mrf, state)))
    low, high = fixed.feasible_interval()
    has_room = high - low > NARROWEST
    low, width = fixed.support(low, jnp.where(has_room, high, low + 1))

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def log_density(node: Float[Array, ""]) -> Variables:
        return -conditional.energy(low + width * (node + 1) / 2)

    nodes, log_weights = (jnp.asarray(x, state.dtype) for x in (NODES, np.log(NODE_WEIGHTS / 2)))
    log_mean = jax.nn.logsumexp(lax.map(log_density, nodes) + log_weights[:, None], axis=0)
    surprise = conditional.energy(conditional.y) + log_mean + jnp.log(width)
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

    def support(self, low: Variables, high: Variables) -> tuple[Variables, Variables]:
        """The start and width of where the mass lies. The energy is convex, so ever finer grids find it."""
        grid = jnp.asarray(GRID, low.dtype)

        def zoom(state: tuple[Array, ...]) -> tuple[Array, ...]:
            low, width, _, count = state
            energies = lax.map(lambda share: self.energy(low + share * width), grid)
            matters = energies <= energies.min(0, keepdims=True) + NEGLIGIBLE_ENERGY
            first = jnp.maximum(jnp.where(matters, grid[:, None], 1).min(0) - grid[1], 0)
            kept = jnp.minimum(jnp.where(matters, grid[:, None], 0).max(0) + grid[1], 1) - first
            return low + first * width, kept * width, kept.min(), count + 1

        start = low, high - low, jnp.zeros((), low.dtype), jnp.int32(0)
        low, width, *_ = lax.while_loop(lambda state: (state[2] < 0.5) & (state[3] < MOST_ZOOMS), zoom, start)
        return low, width
