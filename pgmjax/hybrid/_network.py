"""A Bayesian network of discrete nodes, and of Gaussian nodes whose linear equations switch with them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._errors import InputError
from .._files import FilePath
from .._shapes import shape_of
from ..gaussian._arrays import float_type
from ..gaussian._bounds import Observations
from ..gaussian._definition import stored
from ..gaussian._digits import Digits
from ..gaussian._json import naming
from ..gaussian._module import Module
from ..gaussian._names import Name, Selection
from ..gaussian._network import LogProb
from ..gaussian._rows import Table
from . import _definition as definition
from . import _json
from ._definition import Node
from ._engine import Engine
from ._mixture import HybridDraws, HybridMarginals, Mixture
from ._structure import Structure
from ._tables import Tables

if TYPE_CHECKING:
    import pandas


class HybridNetwork(Module):
    """A conditional linear Gaussian network. Four flat tables are its only leaves; `nodes` spells them out.

    Each runs node by node, and within a node over the states of its discrete parents, the first fastest.

    Attributes:
        intercepts: For each continuous node.
        coefficients: For each edge between continuous nodes.
        variances: For each continuous node. They are positive.
        probabilities: For each discrete node, with its own states fastest of all.
    """

    intercepts: Float[Array, " cases"]
    coefficients: Float[Array, " coefficients"]
    variances: Float[Array, " cases"]
    probabilities: Float[Array, " probabilities"]
    structure: Structure = eqx.field(static=True, repr=False)
    _digits: Digits = eqx.field(static=True, repr=False)

    def __init__(self, nodes: Mapping[Name, Node]):
        vars(self).update(vars(self._of(*definition.from_nodes(nodes))))

    @classmethod
    def from_edges(
        cls,
        edges: Iterable[tuple[Name, Name]],
        states: Mapping[Name, Iterable[Name]],
        names: Sequence[Name] | None = None,
    ) -> "HybridNetwork":
        """Uniform and standard normal nodes, for `fit`. `states` lists those of each discrete node."""
        return cls._of(*definition.from_edges(edges, states, names))

    @classmethod
    def load(cls, path: FilePath) -> "HybridNetwork":
        """Reads what `save` writes: pgmpy's JSON, extended by bnlearn's kinds of node."""
        with naming(path):
            return cls(_json.read_nodes(path))

    def save(self, path: FilePath) -> None:
        """Writes JSON, with every digit."""
        checked = self._of(self.structure, self.precise_parameters, self.variances.dtype)
        _json.write(Path(path), checked.nodes, self.states)

    @property
    def names(self) -> tuple[Name, ...]:
        return self.structure.names.as_tuple

    @property
    def edges(self) -> tuple[tuple[Name, Name], ...]:
        """Pairs of a parent and its child."""
        return self.structure.whole.named_edges

    @property
    def states(self) -> dict[Name, tuple[Name, ...]]:
        """Those of each discrete node."""
        return {own.node: own.labels for own in self.structure.states}

    @property
    def nodes(self) -> dict[Name, Node]:
        """The network as its constructor takes it."""
        return definition.to_nodes(self.structure, self.precise_parameters)

    @property
    def precise_parameters(self) -> Tables:
        """The tables in float64 on the host, with every digit given."""
        return Tables(*self._digits.restored(self._engine.tables))

    def with_parameters(
        self,
        *,
        intercepts: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        variances: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
    ) -> "HybridNetwork":
        """The same structure with other tables, which may be traced."""
        fields = dict(vars(self))
        for place, values in enumerate((intercepts, coefficients, variances, probabilities)):
            if values is not None:
                values = definition.checked_table(self.structure, kind := Tables._fields[place], values)
                fields["_digits"] = fields["_digits"].replaced(place, values)
                fields[kind] = stored(values, kind.removesuffix("s"), self.variances.dtype)
        return HybridNetwork._assembled(**fields)

    def query(self, names: Selection, evidence: Table | None = None, *, throw: bool = True) -> Mixture:
        """The posterior of the continuous nodes among `names`, in that order, and of all discrete nodes."""
        return self._engine.query(
            self.structure.names.distinct_positions(names, "query variable"), evidence, throw
        )

    def marginals(self, rows: Table | None = None, *, throw: bool = True) -> HybridMarginals:
        """Every node's posterior in each row, where NaN, None or an absent column is not observed."""
        return self._engine.marginals(rows, throw)

    @overload
    def log_prob(self, rows: Table, *, throw: Literal[True] = True) -> Float[Array, "*batch"]: ...
    @overload
    def log_prob(self, rows: Table, *, throw: Literal[False]) -> LogProb: ...
    def log_prob(self, rows: Table, *, throw: bool = True) -> Float[Array, "*batch"] | LogProb:
        """The log density of each row's observed cells; minus infinity for states of probability 0."""
        value, status = self._engine.log_prob(rows, throw)
        return value if status is None else LogProb(value, status)

    def sample(
        self, key: PRNGKeyArray, shape: int | Sequence[int] = (), evidence: Table | None = None
    ) -> Float[Array, "*shape nodes"]:
        """Exact draws of all nodes, with the leading axes `shape`, and then those of the evidence."""
        return self._engine.sample(key, shape_of(shape), evidence)

    def likelihood_weighting(
        self, key: PRNGKeyArray, count: int, evidence: Observations, *, throw: bool = True
    ) -> HybridDraws:
        """Draws from parents to children, weighted by the evidence. It has no limit on the states."""
        return self._engine.likelihood_weighting(key, count, evidence, throw)

    def table(self, rows: Float[ArrayLike, "*batch nodes"]) -> "pandas.DataFrame":
        """Rows such as `sample` gives, as a frame with states in place of their numbers."""
        import pandas

        if np.shape(rows)[-1:] != (len(self.names),):
            raise InputError(f"each row needs {len(self.names):,} cell(s); found shape {np.shape(rows)}")
        columns: dict[Name, Any] = dict(
            zip(self.names, np.asarray(rows).reshape(-1, len(self.names)).T, strict=True)
        )
        for own in self.structure.states:
            numbers = pandas.Index(own.numbers.astype(np.float32))
            positions = numbers.get_indexer(columns[own.node].astype(np.float32))
            if ((positions < 0) & ~np.isnan(columns[own.node])).any():
                raise InputError(f"the column of {own.node!r} holds a number that is none of its states")
            columns[own.node] = pandas.Categorical.from_codes(positions, pandas.Index(own.labels))
        return pandas.DataFrame(columns)

    @classmethod
    def _of(
        cls, structure: Structure, tables: Sequence[Any], dtype: np.dtype | None = None
    ) -> "HybridNetwork":
        dtype = dtype or float_type(*tables)
        values = {
            kind: definition.checked_table(structure, kind, x)
            for kind, x in zip(Tables._fields, tables, strict=True)
        }
        arrays = {kind: stored(table, kind.removesuffix("s"), dtype) for kind, table in values.items()}
        return cls._assembled(**arrays, structure=structure, _digits=Digits(list(values.values())))

    @property
    def _engine(self) -> Engine:
        if self.variances.ndim > 1:
            raise InputError("this is a batch of networks; call it under `jax.vmap`")
        return Engine(
            self.structure, Tables(self.intercepts, self.coefficients, self.variances, self.probabilities)
        )
