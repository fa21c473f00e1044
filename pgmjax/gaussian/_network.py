"""A Bayesian network whose nodes are linear in their parents, with Gaussian noise."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._chains import Chains, Settings
from .._errors import InputError
from .._files import FilePath
from .._shapes import shape_of
from .._xla import is_traced
from . import _causal as causal
from . import _definition as definition
from . import _json
from ._approximate import Approximate
from ._arrays import float_type, numbers, stacked
from ._beliefs import Beliefs
from ._bounds import Observations
from ._definition import Linear
from ._digits import Digits
from ._engine import Engine
from ._equations import Parameters
from ._gaussian import Gaussian, from_moments
from ._graph import Graph
from ._module import Module
from ._names import Name, Selection, listed
from ._rejection import Accepted
from ._rows import Rows, Table, as_rows
from ._weighted import WeightedDraws

Evidence = Mapping[Name, ArrayLike]

KINDS = "intercept", "coefficient", "variance"


class Marginals(NamedTuple):
    """Each node's posterior mean and variance. `status` is `None` unless `throw=False`."""

    mean: Float[Array, "*batch nodes"]
    variance: Float[Array, "*batch nodes"]
    status: Int[Array, "*batch"] | None = None


class LogProb(NamedTuple):
    """What `log_prob` returns with `throw=False`."""

    value: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


class GaussianNetwork(Module):
    """Nodes may come in any order. The three arrays of parameters are its only leaves.

    Attributes:
        intercepts: One for each of `names`.
        coefficients: One for each of `edges`.
        variances: The variance of each node's own noise, which may be 0.
    """

    intercepts: Float[Array, " nodes"]
    coefficients: Float[Array, " edges"]
    variances: Float[Array, " nodes"]
    graph: Graph = eqx.field(static=True, repr=False)
    _exact: bytes = eqx.field(static=True, repr=False)  # the nodes of variance 0
    _digits: Digits = eqx.field(static=True, repr=False)

    def __init__(self, nodes: Mapping[Name, Linear]):
        graph, parameters = definition.from_nodes(nodes)
        variances, exact = parameters[2], None
        if is_traced(numbers(variances, "the variances")):  # the others among them can still be known
            exact = np.flatnonzero([not is_traced(each) and np.array_equal(each, 0) for each in variances])
        vars(self).update(vars(self._of(graph, parameters, exact)))

    @classmethod
    def from_arrays(
        cls,
        *,
        parents: Int[ArrayLike, " edges"],
        children: Int[ArrayLike, " edges"],
        coefficients: Float[ArrayLike, " edges"],
        intercepts: Float[ArrayLike, " nodes"],
        variances: Float[ArrayLike, " nodes"],
        names: Sequence[Name] | None = None,
    ) -> "GaussianNetwork":
        """Nodes are numbered from 0, and without `names` their numbers are their names."""
        size = max(numbers(intercepts, "the intercepts").size, numbers(variances, "the variances").size)
        graph = definition.graph_of(parents, children, size if names is None else names)
        return cls._of(graph, (intercepts, coefficients, variances))

    @classmethod
    def from_edges(
        cls, edges: Iterable[tuple[Name, Name]], names: Sequence[Name] | None = None
    ) -> "GaussianNetwork":
        """Standard normal nodes, for `fit`. `names` orders them, and may add some without edges."""
        return cls._of(definition.from_edges(edges, names), (0.0, 0.0, 1.0))

    @classmethod
    def from_joint(cls, joint: Gaussian, order: Selection | None = None) -> "GaussianNetwork":
        """The network with the fewest edges in which parents come before their children in `order`."""
        ordered = joint if order is None else joint.marginal(order)
        if ordered.mean.shape != joint.mean.shape:
            raise InputError(f"`order` needs all {joint.mean.shape[-1]} variables; found {order}")
        intercepts, slopes, variances = ordered.regression()
        children, parents = np.nonzero(slopes)
        names = ordered.names or (len(slopes) if order is None else listed(order))
        graph = definition.graph_of(parents, children, names)
        return cls._of(graph, (intercepts, slopes[children, parents], variances))

    @classmethod
    def load(cls, path: FilePath) -> "GaussianNetwork":
        """Reads pgmpy's JSON."""
        with _json.naming(path):
            return cls(_json.read_nodes(path))

    def save(self, path: FilePath) -> None:
        """Writes pgmpy's JSON, with every digit."""
        checked = self._of(
            self.graph, self.precise_parameters, dtype=self._dtype
        )  # an optimiser may have moved them
        _json.write(path, self.graph, *checked.precise_parameters)

    @property
    def names(self) -> tuple[Name, ...]:
        return self.graph.names.as_tuple

    @property
    def edges(self) -> tuple[tuple[Name, Name], ...]:
        """Pairs of a parent and its child."""
        return self.graph.named_edges

    @property
    def exact(self) -> Int[np.ndarray, " exact"]:
        """The positions of the nodes that were built with variance 0."""
        return np.frombuffer(self._exact, np.int32)

    def with_parameters(
        self,
        *,
        intercepts: Float[ArrayLike, " nodes"] | None = None,
        coefficients: Float[ArrayLike, " edges"] | None = None,
        variances: Float[ArrayLike, " nodes"] | None = None,
    ) -> "GaussianNetwork":
        """The same graph with other numbers, which may be traced."""
        fields = dict(vars(self))
        for kind, values in zip(KINDS, (intercepts, coefficients, variances), strict=True):
            if values is not None:
                values = definition.checked_values(self.graph.names, self.graph.children, kind, values)
                fields["_digits"] = fields["_digits"].replaced(KINDS.index(kind), values)
                fields[f"{kind}s"] = definition.stored(values, kind, self._dtype)
                if kind == "variance" and not is_traced(values):
                    fields["_exact"] = np.flatnonzero(values == 0).astype(np.int32).tobytes()
        return GaussianNetwork._assembled(**fields)

    def joint(self) -> Gaussian:
        """The distribution of all nodes, with a dense covariance."""
        return _query(self, np.arange(self.graph.size, dtype=np.int32), None, True)

    def query(self, names: Selection, evidence: Evidence | None = None, *, throw: bool = True) -> Gaussian:
        """The joint posterior of `names`, in that order. Arrays as evidence give a mean for each row."""
        return _query(self, self.graph.names.distinct_positions(names, "query variable"), evidence, throw)

    def marginals(self, rows: Table | None = None, *, throw: bool = True) -> Marginals:
        """Every node's posterior in each row, where NaN or an absent column is not observed."""
        (mean, variance), status = self._engine.marginals(_rows(self, {} if rows is None else rows), throw)
        return Marginals(mean, variance, status)

    @overload
    def log_prob(self, rows: Table, *, throw: Literal[True] = True) -> Float[Array, "*batch"]: ...
    @overload
    def log_prob(self, rows: Table, *, throw: Literal[False]) -> LogProb: ...
    def log_prob(self, rows: Table, *, throw: bool = True) -> Float[Array, "*batch"] | LogProb:
        """The log density of each row's observed cells. One that the others determine adds 0."""
        value, status = self._engine.log_prob(_rows(self, rows), throw)
        return value if status is None else LogProb(value, status)

    def sample(
        self, key: PRNGKeyArray, shape: int | Sequence[int] = (), evidence: Table | None = None
    ) -> Float[Array, "*shape nodes"]:
        """Exact draws of all nodes, with the leading axes `shape`, and then those of the evidence."""
        return self._engine.sample(key, shape_of(shape), None if evidence is None else _rows(self, evidence))

    def belief_propagation(
        self,
        rows: Table | None = None,
        *,
        damping: float = 0.0,
        tolerance: float = 1e-8,
        max_steps: int = 1000,
        throw: bool = True,
    ) -> Beliefs:
        """`marginals` by messages along the edges. The means are exact, and without loops the variances too.

        Args:
            rows: As for `marginals`.
            damping: The share of each old message that is kept. It slows a sweep, and can make loops settle.
            tolerance: It stops once no message moves by more than this share of its deviation.
            max_steps: The sweeps after which to give up.
            throw: Whether to raise unless every row converges. If false, check `status`.
        """
        rows = _rows(self, {} if rows is None else rows)
        return self._approximate.belief_propagation(rows, damping, tolerance, max_steps, throw)

    def rejection_sample(
        self,
        key: PRNGKeyArray,
        count: int,
        intervals: Observations,
        *,
        max_tries: int | None = None,
        throw: bool = True,
    ) -> Accepted:
        """Exact draws given that some nodes lie in intervals, as in `{"A": (0, math.inf)}`."""
        return self._approximate.rejection_sample(key, count, intervals, max_tries, throw)

    def likelihood_weighting(
        self, key: PRNGKeyArray, count: int, evidence: Observations, *, throw: bool = True
    ) -> WeightedDraws:
        """Draws from parents to children, weighted by how well they explain the values and intervals."""
        return self._approximate.likelihood_weighting(key, count, evidence, throw)

    def gibbs(
        self,
        key: PRNGKeyArray,
        count: int = 1000,
        evidence: Observations = None,
        *,
        chains: int | None = None,
        max_sweeps: int | None = None,
        throw: bool = True,
    ) -> Chains:
        """Markov chains given values and intervals. The settings are those of `HingeMRF.gibbs`."""
        return self._approximate.gibbs(key, evidence, Settings(count, chains, max_sweeps), throw)

    def do(self, values: Evidence) -> "GaussianNetwork":
        """The network in which these nodes are set to these values, and cut from their parents."""
        forced, settings = stacked(self.graph.names, values, self._dtype)
        if settings.ndim > 1:
            raise InputError("`do` takes one value for each node; for a batch, use `jax.vmap`")
        graph, kept = causal.cut(self.graph, np.sort(forced))
        intercepts, coefficients, variances = (
            self._parameters if is_traced((self, settings)) else self.precise_parameters
        )
        changed = _set(intercepts, forced, settings), coefficients[kept], _set(variances, forced, 0)
        return self._of(graph, changed, np.union1d(self.exact, forced), self._dtype)

    def counterfactual(
        self, names: Selection, evidence: Evidence, do: Evidence, *, throw: bool = True
    ) -> Gaussian:
        """The posterior of `names` had `do` been set, with the noise that `evidence` shows."""
        labels = self.graph.names
        asked = labels.distinct_positions(names, "query variable")
        (given, facts), (forced, settings) = (stacked(labels, part, self._dtype) for part in (evidence, do))
        twin = causal.twin(self.graph, forced)
        places = np.append(given, twin.copy[forced])
        columns = [part[..., place] for part in (facts, settings) for place in range(part.shape[-1])]
        both = dict(zip(twin.graph.names.at(places), columns, strict=True))
        engine = Engine(twin.graph, twin.parameters(self._parameters), self.exact)
        moments, status = engine.query(twin.copy[asked], *stacked(twin.graph.names, both, self._dtype), throw)
        return from_moments(moments, labels.at(asked), status=status)

    @property
    def precise_parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The intercepts, coefficients and variances in float64 on the host, with every digit given."""
        return self._digits.restored(self._parameters)

    @classmethod
    def _of(
        cls,
        graph: Graph,
        parameters: Sequence[Any],
        exact: np.ndarray | None = None,
        dtype: np.dtype | None = None,
    ) -> "GaussianNetwork":
        dtype = dtype or float_type(*parameters)
        values = [
            definition.checked_values(graph.names, graph.children, *pair)
            for pair in zip(KINDS, parameters, strict=True)
        ]
        if exact is None:
            exact = np.zeros(0) if is_traced(values[2]) else np.flatnonzero(values[2] == 0)
        arrays = {
            f"{kind}s": definition.stored(part, kind, dtype) for kind, part in zip(KINDS, values, strict=True)
        }
        return cls._assembled(
            **arrays, graph=graph, _exact=exact.astype(np.int32).tobytes(), _digits=Digits(values)
        )

    @property
    def _dtype(self) -> np.dtype:
        return self.variances.dtype if self.variances.dtype.kind == "f" else float_type()

    @property
    def _parameters(self) -> Parameters:
        if self.variances.ndim > 1:
            raise InputError("this is a batch of networks; call it under `jax.vmap`")
        leaves, dtype = (self.intercepts, self.coefficients, self.variances), self._dtype
        return Parameters(*(leaf if leaf.dtype == dtype else leaf.astype(dtype) for leaf in leaves))

    @property
    def _approximate(self) -> Approximate:
        return Approximate(self.graph, self._parameters)

    @property
    def _engine(self) -> Engine:
        return Engine(self.graph, self._parameters, self.exact)


def _rows(network: GaussianNetwork, table: Table) -> Rows:
    return as_rows(network.graph.names, table, network._dtype)


def _query(network: GaussianNetwork, asked: np.ndarray, evidence: Evidence | None, throw: bool) -> Gaussian:
    names = network.graph.names
    moments, status = network._engine.query(asked, *stacked(names, evidence, network._dtype), throw)
    return from_moments(moments, names.at(asked), status=status)


def _set(array: Any, places: np.ndarray, values: Any) -> Any:
    if is_traced((array, values)):
        return jnp.asarray(array).at[places].set(values)
    array = np.array(array)
    array[places] = values
    return array
