"""The graphs of interventions and counterfactuals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from ._elimination.remaining import Nodes
from ._equations import Parameters
from ._graph import Graph
from ._names import Names


def cut(graph: Graph, forced: Nodes) -> tuple[Graph, Int[np.ndarray, " kept"]]:
    """The graph without the edges into the `forced` nodes, and which edges it keeps."""

    def make() -> tuple[Graph, np.ndarray]:
        kept = np.flatnonzero(~graph.mask(forced)[graph.children])
        return Graph(graph.names, graph.parents[kept], graph.children[kept]), kept

    return graph.kept(("cut", forced.tobytes()), make)


class Twin(NamedTuple):
    """A network beside a copy of all that an intervention reaches.

    A copy shares its original's noise: it is the original, plus the difference in each parent times its
    coefficient. The copy of a forced node is a root, which a query observes at the forced value.
    """

    graph: Graph
    copy: Nodes  # each node's counterfactual self
    copied_edges: Int[np.ndarray, " copied"]
    forced_count: int

    def parameters(self, original: Parameters) -> Parameters:
        added = self.graph.size - len(original.variances)
        slopes, dtype = original.coefficients[self.copied_edges], original.variances.dtype
        return Parameters(
            jnp.pad(original.intercepts, (0, added)),
            jnp.concatenate(
                [original.coefficients, slopes, -slopes, np.ones(added - self.forced_count, dtype)]
            ),
            jnp.append(original.variances, (np.arange(added) < self.forced_count).astype(dtype)),
        )


def twin(graph: Graph, forced: Nodes) -> Twin:
    def make() -> Twin:
        is_reached, is_forced = graph.reached(forced, graph.parents, graph.children), graph.mask(forced)
        moved, copy = np.flatnonzero(is_reached & ~is_forced), np.arange(graph.size, dtype=np.int32)
        originals = np.append(forced, moved)
        copy[originals] = graph.size + np.arange(len(originals))
        edges = np.flatnonzero(is_reached[graph.parents] & ~is_forced[graph.children])
        tails, heads = graph.parents[edges], copy[graph.children[edges]]
        parents = np.concatenate([graph.parents, copy[tails], tails, moved])
        children = np.concatenate([graph.children, heads, heads, copy[moved]])
        labels = (*graph.names.labels, *map(_Copy, graph.names.at(originals)))
        return Twin(Graph(Names(labels), parents, children), copy, edges, len(forced))

    return graph.kept(("twin", forced.tobytes()), make)


class _Copy(NamedTuple):
    name: object

    def __repr__(self) -> str:
        return f"the counterfactual {self.name!r}"
