"""Draws of every instance of every atom.

A draw from the prior, moved by what the evidence and that draw's own values at the observed cells differ by,
is a draw from the posterior.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int, UInt32

from .._random import deviations_of, normals
from .._xla import product
from ..gaussian._elimination.steps import Stored
from ..gaussian._faults import Code
from ..gaussian._graph import on_device
from ._cells import Cells
from ._domains import Extent
from ._floating import rafts
from ._groups import Partition, split_domains
from ._inference import Options, by_row, rows_of, split, unflattened, usable
from ._layout import Equations, Scales
from ._lookup import STATIC, Lookup, lookup
from ._pattern import Pattern
from ._planning import Question, prior_layout
from ._programs import compiled
from ._strata import Numbers, Strata
from ._structure import Structure
from ._symmetric import centred


@register_dataclass
@dataclass(frozen=True)
class Prior:
    equations: Equations
    scales: Scales
    lookup: Lookup  # of the atoms' cells, and then the observed ones in the order given
    places: Int[Stored, " observed"]  # of those among the given values
    noises: tuple[tuple[int, ...], ...] = field(metadata=STATIC)  # each stratum's equations and sizes
    given: int = field(metadata=STATIC)

    def deviations(self, numbers: Numbers, seed: Array, count: int) -> Float[Array, "count cells"]:
        strata, results = Strata(numbers, self.equations, self.scales), []
        roots = strata.loadings * deviations_of(strata.variances)[:, None]
        ends = np.cumsum([math.prod(shape) for shape in self.noises])
        draws = jnp.split(
            normals(seed.T, count * int(ends[-1]), float).reshape(count, ends[-1]), ends[:-1], 1
        )
        for root, columns, shape, own in zip(roots, self.lookup.columns, self.noises, draws, strict=True):
            noise = centred(own.reshape(count, *shape), len(shape) - 1).reshape(
                count, shape[0], math.prod(shape[1:])
            )
            results.append(product(root[np.array(columns, int), : shape[0]], noise))
        return self.lookup.read(jnp.zeros((count, 0)), results)


def prior_of(model: Structure, extent: Extent, atoms: Sequence[Cells], pattern: Pattern) -> Prior:
    partition = Partition(split_domains(model, len(extent.sizes), atoms) or [], extent)
    structure = model.with_sums(each.quantity for each in pattern.observed)
    layout, cells = (
        prior_layout(structure, rafts(model, partition.groups), partition),
        [*atoms, *pattern.observed],
    )
    table = lookup(layout, partition, list(layout.strata), {}, cells, structure.atoms)
    noises = tuple(
        (len(rows), *map(partition.count, key)) for key, rows in zip(layout.strata, layout.rows, strict=True)
    )
    places = np.concatenate([np.zeros(0, int), *pattern.places]).astype(np.int32)
    return on_device(Prior(layout.equations, layout.scales(partition), table, places, noises, pattern.given))


@compiled
def sample(
    numbers: Numbers,
    question: Question,
    values: Sequence[Array],
    prior: Prior,
    seed: UInt32[Array, "1 2"],
    *,
    options: Options,
) -> tuple[list[Array], Code]:
    count, size = math.prod(options.batch), sum(map(math.prod, options.shapes))
    deviations = prior.deviations(usable(numbers)[0], seed, count)
    at_given = jnp.zeros((count, prior.given)).at[:, prior.places].set(deviations[:, size:])
    rows = rows_of(question, values, options.batch) - rows_of(question, [at_given], (count,))

    def answer(posterior: Any, rows: Array) -> tuple[Array, Code]:
        return posterior.mean(rows, question.targets), jnp.zeros((), np.int32)

    means, code = by_row(answer, numbers, question, rows, options)
    return unflattened(split(means + deviations[:, :size], options), options), code.reshape(options.batch)
