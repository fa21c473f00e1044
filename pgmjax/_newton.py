"""Damped Newton steps on a few parameters, some of which are variances. Runs on the host."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ._progress import Progress
from ._status import Status

Vector = Float[np.ndarray, " parameters"]
Mask = Bool[np.ndarray, " parameters"]

LARGEST_FACTOR = 100.0
"""By which one step changes a variance."""
LEAST_SHARE = 1e-14
"""Of the largest variance. One that belongs at 0 stops here."""
FLAT = 1e-7
"""The data say nothing about a direction with this share of the curvature."""
PROBE = 1e-5
"""For differences of slopes: a share of a variance, or of a standard error."""


class Local(NamedTuple):
    loss: float
    slopes: Vector
    curvature: Float[np.ndarray, "parameters parameters"] | None  # None if measuring again is cheap


def minimise(
    measure: Callable[[Vector], Local],
    values: Vector,
    local: Local,
    is_offset: Mask,
    is_variance: Mask,
    max_steps: int,
    tolerance: float,
    patience: int,
) -> tuple[Vector, list[float], Status]:
    """Also returns the loss before each step. `local` is the measure of the first `values`."""
    losses, probes, idle = [], np.full(len(values), PROBE), 0
    with Progress("learning") as progress:
        while len(losses) < max_steps:
            losses.append(local.loss)
            progress.detail = f"step {len(losses)}, loss {local.loss:.6g}"
            slopes, curvature = _relative(measure, values, local, is_variance, probes)
            spread = np.sqrt(abs(curvature.diagonal()))
            probes = np.where(
                is_variance | (spread == 0), PROBE, 100 * PROBE / np.where(spread > 0, spread, 1)
            )
            step = _step(slopes, curvature, is_variance, 0)
            # A mean that is far off would pass for a large variance, so it moves first.
            early = _step(slopes * is_offset, curvature * is_offset * is_offset[:, None], is_variance, 0)
            if len(losses) == 1 and -slopes @ early > 2 * tolerance + abs(slopes[is_variance]).sum() / 4:
                curvature, slopes, step = (
                    curvature * is_offset * is_offset[:, None],
                    slopes * is_offset,
                    early,
                )
            elif -slopes @ step <= 2 * tolerance:
                # A tiny variance that should grow gains little at first.
                if (idle := idle + 1) > patience or not (step[is_variance] > 0.1).any():
                    return values, losses, Status.converged
            else:
                idle = 0
            for damping in 0, *np.logspace(-2, 8, 11):
                trial = _moved(
                    values, _step(slopes, curvature, is_variance, damping) if damping else step, is_variance
                )
                if (measured := measure(trial)).loss <= local.loss + 1e-14 * abs(local.loss):
                    break
            else:
                return (
                    values,
                    losses,
                    Status.converged if -slopes @ step < 1e-9 * abs(local.loss) else Status.ill_conditioned,
                )
            values, local = trial, measured
    return values, losses, Status.out_of_steps


def _relative(
    measure: Callable[[Vector], Local], values: Vector, local: Local, is_variance: Mask, probes: Vector
) -> tuple[Vector, np.ndarray]:
    """The slopes and the curvature, with each variance in logarithms."""
    scales = np.where(is_variance, values, 1)
    slopes = local.slopes * scales
    if local.curvature is not None:
        return slopes, (local.curvature + local.curvature.T) / 2 * scales * scales[:, None]
    probes = np.where(is_variance, probes, np.maximum(probes, 1e-9 * abs(values)))
    columns = [
        (measure(trial := values + probe * scales).slopes * np.where(is_variance, trial, 1) - slopes)
        / probe.sum()
        for probe in np.diag(probes)
    ]
    return slopes, (np.array(columns) + np.array(columns).T) / 2


def _step(slopes: Vector, curvature: np.ndarray, is_variance: Mask, damping: float) -> Vector:
    """A variance can at most vanish. If its step asks for more, the others are solved for again."""
    spread = np.sqrt(np.maximum(abs(curvature.diagonal()), abs(slopes) * is_variance * FLAT))
    spread[spread == 0] = 1
    sizes, directions = np.linalg.eigh(curvature / spread / spread[:, None])
    matrix = (directions * (np.maximum(abs(sizes), FLAT) + damping)) @ directions.T * spread * spread[:, None]
    step, is_held = np.zeros(len(slopes)), np.zeros(len(slopes), bool)
    while True:
        free, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        pulls = slopes[free] + matrix[np.ix_(free, held)] @ (_factors(step[held]) - 1)
        step[free] = (
            -np.linalg.solve(
                matrix[np.ix_(free, free)] / spread[free] / spread[free, None], pulls / spread[free]
            )
            / spread[free]
        )
        if not (is_far := is_variance & ~is_held & (step < -2)).any():
            return step
        is_held |= is_far


def _factors(step: Vector) -> Vector:
    """Newton's step for a lone variance is exact when it is taken in the precision."""
    return 1 / np.clip(1 - step, 1 / LARGEST_FACTOR, LARGEST_FACTOR)


def _moved(values: Vector, step: Vector, is_variance: Mask) -> Vector:
    variances = values * _factors(step)
    least = np.minimum(values, LEAST_SHARE * variances[is_variance].max(initial=0))
    return np.where(is_variance, np.maximum(variances, least), values + step)
