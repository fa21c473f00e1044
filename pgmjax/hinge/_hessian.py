"""Linear systems in the Lagrangian's Hessian, on the free variables and the taut duals.

The duals of squared terms are eliminated, and every unknown is scaled by its diagonal. The terms at their
kinks remain as constraints. A direction in which the energy is flat gets no derivative.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._xla import in_loop, stored, take
from ._active_set import ActiveSet, Point
from ._certificate import Scalar
from ._groups import Groups, find_groups
from ._minres import Vector, minres
from ._pieces import Variables
from ._plan import Couplings
from ._problem import PerTerm
from ._sparse import Entrywise, multiply, multiply_chunks

Converged = Bool[Array, ""]
Krylov = Callable[[Callable[[Vector], Vector], Vector, Vector], tuple[Vector, Converged]]


class _Springs(NamedTuple):
    """The Hessian in the variables alone."""

    couplings: Couplings
    active: ActiveSet

    def force(self, duals: PerTerm, entrywise: Entrywise = None) -> Variables:
        return multiply_chunks(self.couplings.transposed, stored(duals), len(self.active.free), entrywise)

    def tension(self, stretch: PerTerm) -> PerTerm:
        return self.active.stiffness.astype(stretch.dtype) * stretch

    def resistance(self, y: Variables, duals: PerTerm) -> Variables:
        return self.active.curvature.astype(y.dtype) * y + self.force(duals)

    def scale(self) -> Variables:
        """The inverse square root of the diagonal, or 0 for a variable that cannot move."""
        curvature, degree, stiffness = (
            x.astype(jnp.float64) for x in (self.active.curvature, self.active.degree, self.active.stiffness)
        )
        diagonal = curvature + self.force(stiffness, jnp.square)
        diagonal = jnp.where(diagonal > 0, diagonal, jnp.where(degree > 0, degree, 1))
        return self.active.free.astype(diagonal.dtype) / jnp.sqrt(diagonal)


@jax.jit(static_argnames="disjoint")
def solve_hessian(
    couplings: Couplings,
    active: ActiveSet,
    right: Point,
    tolerance: Scalar,
    max_steps: Int[Array, ""],
    disjoint: bool,
) -> tuple[Point, Converged]:
    """`disjoint` says that the only kinks are those of hard terms that share no variable."""
    springs, (forces, gaps) = _Springs(couplings, active), (part.astype(jnp.float64) for part in right)
    krylov = partial(minres, tolerance=tolerance, max_steps=max_steps)
    if couplings.kinks is None:
        (y, u), converged = _unconstrained(springs, forces, gaps, krylov)
    elif disjoint and (groups := find_groups(couplings, len(forces))):
        (y, u), converged = _projected(springs, groups, forces, gaps, krylov)
    else:
        (y, u), converged = _saddle(springs, couplings.kinks, forces, gaps, krylov)
    return (y.astype(right[0].dtype), u.astype(right[1].dtype)), converged


def _unconstrained(
    springs: _Springs,
    forces: Variables,
    gaps: PerTerm,
    krylov: Krylov,
    project: Callable[[Vector], Vector] = jnp.asarray,
) -> tuple[Point, Converged]:
    scale = springs.scale()

    def hessian(x: Vector) -> Vector:
        tied, y = in_loop(springs, stored(scale * x))
        return project(scale * tied.resistance(y, tied.tension(multiply(tied.couplings, y))))

    # Twice, because the first may leave little but rounding, which points anywhere.
    b = project(project(scale * (forces + springs.force(springs.tension(gaps)))))
    x, converged = krylov(hessian, b, _inverse(scale))
    y = stored(scale * x)
    return (y, springs.tension(multiply(springs.couplings, y) - gaps)), converged


def _projected(
    springs: _Springs, groups: Groups, forces: Variables, gaps: PerTerm, krylov: Krylov
) -> tuple[Point, Converged]:
    """Within the constraints the system is definite, and takes about half the steps of the saddle point."""
    scale = springs.scale()
    normal = jnp.where(
        groups.to_variables(take(springs.active.taut, groups.term)), groups.coefficient * scale, 0
    )
    inverse_length = _inverse(jnp.sqrt(groups.total(normal**2)))
    normal *= groups.to_variables(inverse_length)

    def project(x: Vector) -> Vector:
        return x - normal * groups.to_variables(groups.total(normal * x))

    onto = stored(scale * normal * groups.to_variables(groups.of_terms(gaps) * inverse_length))
    remaining = (
        forces - springs.active.curvature.astype(onto.dtype) * onto,
        gaps - multiply(springs.couplings, onto),
    )
    (y, u), converged = _unconstrained(springs, *remaining, krylov, project)
    reactions = groups.total(normal * scale * (forces - springs.resistance(y + onto, u))) * inverse_length
    return (y + onto, u.at[groups.term].add(reactions)), converged


def _saddle(
    springs: _Springs, kinks: Int[Array, " kinks"], forces: Variables, gaps: PerTerm, krylov: Krylov
) -> tuple[Point, Converged]:
    couplings, rows, count, own_scale = springs.couplings, jnp.maximum(kinks, 0), len(forces), springs.scale()
    give = take(multiply(couplings, stored(own_scale**2), jnp.square), rows)
    kink_scale = jnp.where((kinks >= 0) & take(springs.active.taut, rows), _inverse(jnp.sqrt(give)), 0)
    scale = jnp.concatenate([own_scale, kink_scale])

    def duals(stretch: PerTerm, at_kinks: Float[Array, " kinks"]) -> PerTerm:
        return springs.tension(stretch).at[rows].add(at_kinks, mode="promise_in_bounds")

    def hessian(x: Vector) -> Vector:
        y, at_kinks = jnp.split(stored(scale * x), [count])
        stretch = multiply(couplings, y)
        return scale * jnp.concatenate([springs.resistance(y, duals(stretch, at_kinks)), take(stretch, rows)])

    b = scale * jnp.concatenate([forces + springs.force(springs.tension(gaps)), take(gaps, rows)])
    x, converged = krylov(hessian, b, jnp.concatenate([_inverse(own_scale), kink_scale]))
    y, at_kinks = jnp.split(stored(scale * x), [count])
    return (y, duals(multiply(couplings, y) - gaps, at_kinks)), converged


def _inverse(values: Vector) -> Vector:
    return jnp.where(values > 0, 1 / values, 0)
