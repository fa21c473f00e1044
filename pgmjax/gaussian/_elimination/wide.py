"""Eliminates wide fronts as dense matrices, for one lane. A node's two unknowns are neighbours in them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ..._xla import scatter_add, take
from .pivot import Pivot
from .stages import Stage

Entries = Float[Array, " entries"]
Vector = Float[Array, " unknowns"]
Panel = Float[Array, "fronts 2*depth 2*(depth+width)"]
Panels = Float[Array, "steps fronts 2*depth 2*(depth+width)"]
"""For each front: the inverse of its pivots' matrix, then that times their links to the separator."""

_product = partial(jnp.einsum, precision="highest")


def eliminate(stage: Stage, matrix: Entries, first_magnitude: int) -> tuple[Entries, Panels]:
    """Like a tape, it leaves each pivot's block and magnitudes as they were when it was eliminated."""
    depth, width = stage.pivots.shape[2], stage.separators.shape[2]
    half, (first, second) = (len(matrix) - first_magnitude) // 2, np.triu_indices(width)

    def step(state: tuple[Entries, Vector], now: Stage) -> tuple[tuple[Entries, Vector], tuple[Panel, Array]]:
        matrix, magnitudes = state
        panel = _read_panel(matrix, now)
        own = _read(magnitudes, _unknowns(now.pivots, half))
        swept, added, pivots = jax.vmap(_sweep)(panel, own)
        update = _product("fpi,fpj->fij", panel[..., 2 * depth :], swept[..., 2 * depth :])
        blocks = _as_blocks(update).reshape(-1, width * width, 4)[:, first * width + second]
        matrix = scatter_add(matrix.reshape(-1, 4), now.pairs.ravel(), -blocks.reshape(-1, 4)).ravel()
        front = _unknowns(jnp.hstack([now.pivots, now.separators]), half)
        return (matrix, scatter_add(magnitudes, front.ravel(), added.ravel())), (swept, pivots)

    state = matrix[:first_magnitude], matrix[first_magnitude:]
    state, (panels, pivots) = lax.scan(step, state, stage)
    row = lax.broadcasted_iota(np.int32, stage.pivots.shape, 2)
    rows = depth * lax.broadcasted_iota(np.int32, stage.pivots.shape, 1) + row
    diagonal = 4 * (stage.first_slot[:, None, None] + rows * (depth + width) + row)
    entries = diagonal[..., None] + np.array([0, 1, 3], np.int32)
    return jnp.concatenate(state).at[entries].set(pivots, unique_indices=True), panels


def _sweep(
    panel: Float[Array, "rows columns"], own: Float[Array, " rows"]
) -> tuple[Float[Array, "rows columns"], Float[Array, " columns"], Float[Array, "depth 3"]]:
    """Gauss-Jordan elimination. Also what it adds to the magnitudes, and each pivot's block."""
    node = lax.iota(np.int32, panel.shape[1]) // 2
    is_x = lax.iota(np.int32, panel.shape[1]) % 2 == 0

    def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        panel, added = state
        (x, m), columns = (lax.dynamic_slice_in_dim(panel, 2 * index, 2, axis) for axis in (0, 1))
        block, *magnitudes = (lax.dynamic_slice_in_dim(part, 2 * index, 2) for part in (columns, own, added))
        pivot = Pivot(block[0, 0], block[0, 1], -block[1, 1], *(magnitudes[0] + magnitudes[1]))
        added += jnp.where(node > index, pivot.magnitude(x, m) * pivot.scale, 0)
        rows = pivot.adjugate_times(jnp.where(node == index, is_x, x), jnp.where(node == index, ~is_x, m))
        x, m = (row * pivot.scale for row in rows)
        others = jnp.where(node == index, 0, panel) - columns[:, :1] * x - columns[:, 1:] * m
        is_own = (node[: len(panel)] == index)[:, None]
        panel = jnp.where(is_own, jnp.where(is_x[: len(panel), None], x, m), others)
        return (panel, added), block.ravel()[np.array([0, 1, 3])]

    start = panel, jnp.zeros_like(panel[0])
    (swept, added), pivots = lax.scan(step, start, lax.iota(np.int32, len(panel) // 2))
    return swept, added, pivots


def forward(stage: Stage, panels: Panels, vector: Vector) -> Vector:
    def step(vector: Vector, current: tuple[Stage, Panel]) -> tuple[Vector, None]:
        now, panel = current
        own = _read(vector, _unknowns(now.pivots, len(vector) // 2))
        update = _product("fpi,fp->fi", panel[..., own.shape[1] :], own)
        return scatter_add(vector, _unknowns(now.separators, len(vector) // 2).ravel(), -update.ravel()), None

    return lax.scan(step, vector, (stage, panels))[0]


def backward(stage: Stage, panels: Panels, right: Vector, solution: Vector) -> Vector:
    """`right` is the result of `forward`, and `solution` is right for all later nodes."""

    def step(solution: Vector, current: tuple[Stage, Panel]) -> tuple[Vector, None]:
        now, panel = current
        own, later = (_unknowns(nodes, len(right) // 2) for nodes in (now.pivots, now.separators))
        front = jnp.hstack([_read(right, own), -_read(solution, later)])
        return solution.at[own].set(_product("fpi,fi->fp", panel, front)), None

    return lax.scan(step, solution, (stage, panels), reverse=True)[0]


def invert(stage: Stage, panels: Panels, inverse: Entries) -> Entries:
    """Takahashi's recursion, given the inverse's entries among all later nodes."""
    depth, width = stage.pivots.shape[2], stage.separators.shape[2]

    def step(inverse: Entries, current: tuple[Stage, Panel]) -> tuple[Entries, None]:
        now, panel = current
        row, column = (lax.broadcasted_iota(np.int32, (2 * width, 2 * width), axis) for axis in (0, 1))
        low, high = jnp.minimum(row, column), jnp.maximum(row, column)
        pair = low // 2 * (2 * width - low // 2 - 1) // 2 + high // 2
        later = _read(inverse, 4 * jax.vmap(_read, (0, None))(now.pairs, pair) + 2 * (low % 2) + high % 2)
        across = -_product("fpi,fij->fpj", panel[..., 2 * depth :], later)
        own = panel[..., : 2 * depth] - _product("fpi,fqi->fpq", across, panel[..., 2 * depth :])
        blocks = _as_blocks(jnp.concatenate([own, across], 2))
        return lax.dynamic_update_slice_in_dim(inverse, blocks.ravel(), 4 * now.first_slot, 0), None

    return lax.scan(step, inverse, (stage, panels), reverse=True)[0]


def variance_terms(stage: Stage, panels: Panels, diagonal: Vector) -> Float[Array, " half"]:
    later = _read(abs(diagonal), _unknowns(stage.separators, len(diagonal) // 2))
    terms = _product("tfpi,tfi->tfp", panels[:, :, ::2, -later.shape[2] :] ** 2, later)
    return scatter_add(jnp.zeros(len(diagonal) // 2), stage.pivots.ravel(), terms.ravel())


def _read_panel(matrix: Entries, now: Stage) -> Panel:
    (fronts, depth), width = now.pivots.shape, now.separators.shape[1]
    blocks = lax.dynamic_slice_in_dim(matrix, 4 * now.first_slot, 4 * fronts * depth * (depth + width))
    panel = blocks.reshape(fronts, depth, -1, 2, 2).swapaxes(2, 3).reshape(fronts, 2 * depth, -1)
    own = panel[..., : 2 * depth]  # only its upper triangle is kept up to date
    return panel.at[..., : 2 * depth].set(jnp.triu(own) + jnp.triu(own, 1).mT)


def _as_blocks(matrices: Float[Array, "fronts 2*rows 2*columns"]) -> Float[Array, "fronts rows columns 2 2"]:
    fronts, rows, columns = matrices.shape
    return matrices.reshape(fronts, rows // 2, 2, columns // 2, 2).swapaxes(2, 3)


def _unknowns(nodes: Int[Array, "*shape k"], half: int) -> Int[Array, "*shape 2*k"]:
    return (nodes[..., None] + half * lax.iota(np.int32, 2).reshape((1,) * nodes.ndim + (2,))).reshape(
        *nodes.shape[:-1], -1
    )


def _read(values: Array, indices: Int[Array, "*shape"]) -> Array:
    return take(values, indices.ravel()).reshape(indices.shape)
