"""Damped Newton steps on a few parameters, some of which are variances. Runs on the host."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import lsq_linear

from .._errors import SolveError
from .._progress import Progress
from .._status import Status

Vector = Float[np.ndarray, " parameters"]
Matrix = Float[np.ndarray, "parameters parameters"]
Mask = Bool[np.ndarray, " parameters"]

LARGEST_FACTOR = 100.0
"""By which one step changes a variance."""
TINY, GROWTH = 1e-3, 40
"""A variance with this share of the largest may grow for so many steps before it gains anything."""
FLAT = 1e-9
"""The data say nothing about a direction with this share of the curvature."""
PROBE = 1e-6
"""For differences of slopes, as a share of a variance. Other parameters move by 100 such of their errors."""
NEGLIGIBLE = 1e-4
"""A gain, in nats, that may be left when rounding hides it."""


class Local(NamedTuple):
    loss: float
    slopes: Vector
    curvature: Matrix | None  # None if measuring again is cheap


class Problem(NamedTuple):
    measure: Callable[[Vector], Local]
    is_offset: Mask
    is_variance: Mask
    least_variance: Vector  # that the data's digits can show


class Quadratic(NamedTuple):
    """The loss near a point, with each variance as a multiple of its present value."""

    slopes: Vector
    curvature: Matrix
    is_variance: Mask
    reach: Vector  # how far one step may go

    def only(self, chosen: Mask) -> "Quadratic":
        return self._replace(slopes=self.slopes * chosen, curvature=self.curvature * chosen * chosen[:, None])

    def step(self, damping: float = 0) -> tuple[Vector, Vector, float]:
        """The best in which a variance, or its inverse, at most vanishes; that stretched; and its gain."""
        spread = np.sqrt(
            np.maximum(abs(self.curvature.diagonal()), abs(self.slopes) * self.is_variance / 1000)
        )
        spread[spread == 0] = 1
        sizes, directions = np.linalg.eigh(self.curvature / spread / spread[:, None])
        roots = np.sqrt(np.maximum(abs(sizes), FLAT) + damping)
        matrix, target = roots[:, None] * directions.T, -directions.T @ (self.slopes / spread) / roots
        limits, unit = self.reach * spread, np.linalg.norm(target) or 1.0
        step = unit * lsq_linear(matrix, target / unit, (-limits / unit, limits / unit), "bvls", tol=1e-14).x
        further = (
            matrix.T
            @ (target - matrix @ step)
            / (matrix**2).sum(0)
            * (abs(step) > 0.999 * limits)
            * self.is_variance
        )
        return step / spread, (step + further) / spread, float((matrix @ step) @ (target - matrix @ step / 2))


def minimise(
    problem: Problem, values: Vector, local: Local, max_steps: int, tolerance: float, patience: int
) -> tuple[Vector, list[float], Status]:
    """Also returns the loss before each step. `local` is the measure of the first `values`."""
    losses, errors, idle = [], np.ones(len(values)), 0
    with Progress("learning") as progress:
        while len(losses) < max_steps:
            losses.append(local.loss)
            progress.detail = f"step {len(losses)}, loss {local.loss:.6g}"
            quadratic = _quadratic(problem, values, local, errors)
            if (
                problem.is_variance
                & (values < problem.least_variance)
                & (quadratic.curvature.diagonal() > NEGLIGIBLE)
            ).any():
                raise SolveError("the model can fit the evidence exactly, so the likelihood has no maximum")
            errors = np.where((steep := abs(quadratic.curvature.diagonal())) > 0, steep, 1) ** -0.5
            step, _, gain = quadratic.step()
            is_tiny = problem.is_variance & (values < TINY * values[problem.is_variance].max(initial=0))
            has_stalled = len(losses) > 1 and losses[-2] - local.loss <= tolerance
            idle = idle + 1 if gain <= tolerance or has_stalled else 0
            is_growing = (step[is_tiny] > 0.1).any()
            if idle > patience + GROWTH * is_growing or (gain <= tolerance and not is_growing):
                return values, losses, Status.converged
            for trial in _trials(_most_urgent(problem, quadratic, gain, len(losses) == 1), values):
                measured = problem.measure(trial)
                if (
                    measured.loss <= local.loss + 1e-14 * abs(local.loss)
                    and np.isfinite(measured.slopes).all()
                ):
                    values, local = trial, measured
                    break
            else:
                if gain <= NEGLIGIBLE + 1e-10 * abs(local.loss):
                    return values, losses, Status.converged
                raise SolveError(
                    f"training stopped at step {len(losses)}: rounding hides every gain. The likelihood has "
                    "no maximum if the model can fit the evidence exactly; else start nearer the data's scale"
                )
    return values, losses, Status.out_of_steps


def _quadratic(problem: Problem, values: Vector, local: Local, errors: Vector) -> Quadratic:
    is_variance = problem.is_variance
    scales = np.where(is_variance, values, 1)
    slopes = local.slopes * scales
    if local.curvature is not None:
        curvature = local.curvature * scales * scales[:, None]
    else:
        probes = np.where(is_variance, PROBE, np.maximum(100 * PROBE * errors, 1e-9 * abs(values)))
        trials = values + np.diag(probes * scales)
        moved = np.array(
            [problem.measure(trial).slopes * np.where(is_variance, trial, 1) for trial in trials]
        )
        curvature = (moved - slopes) / probes[:, None]
        # Where the loss is linear in a variance, that belongs at 0. In logarithms it would only halve.
        curvature -= np.diag(slopes * is_variance * (abs(curvature.diagonal() - slopes) < slopes / 20))
    # A coefficient and its parent's variance can trade off without end, so its steps are bounded too.
    reach = np.where(is_variance, 1, np.where(problem.is_offset, np.inf, np.maximum(abs(values) / 2, 0.5)))
    return Quadratic(slopes, (curvature + curvature.T) / 2, is_variance, reach)


def _most_urgent(problem: Problem, quadratic: Quadratic, gain: float, is_first: bool) -> Quadratic:
    """A mean that is far off would pass for a large variance, and a variance for a coefficient."""
    if is_first and (offsets := quadratic.only(problem.is_offset)).step()[2] > gain / 4:
        return offsets
    step, _, own = (others := quadratic.only(problem.is_offset | problem.is_variance)).step()
    return (
        others if own > max(gain / 100, 1) and (abs(step[problem.is_variance]) > 0.999).any() else quadratic
    )


def _trials(quadratic: Quadratic, values: Vector) -> Iterator[Vector]:
    """Ever more cautious. Newton's step for a lone variance is exact when it is taken in its inverse."""

    def moved(step: Vector) -> Vector:
        variances = values / np.clip(1 - step, 1 / LARGEST_FACTOR, LARGEST_FACTOR)
        return np.where(quadratic.is_variance, variances, values + step)

    yield moved(quadratic.step()[1])
    for damping, share in zip(np.logspace(-4, 7, 12), 0.6 ** np.arange(1, 13), strict=True):
        yield moved(share * quadratic.step(damping)[0])
