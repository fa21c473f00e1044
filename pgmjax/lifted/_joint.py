"""The covariance of all of a model's instances, as a few small matrices."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._errors import InputError
from ..gaussian._arrays import limits_of
from ..gaussian._faults import Code, Fault, checked, overflows, worst
from ..gaussian._gaussian import Gaussian
from ..gaussian._module import Module
from ._floating import check_anchored
from ._groups import Partition
from ._inference import usable
from ._layout import Equations, Scales
from ._model import Evidence, LiftedModel
from ._planning import prior_layout
from ._programs import compiled
from ._strata import Numbers, Strata


class LiftedGaussian(Module):
    """Two instances' covariance is the sum of the `covariances` of each set of variables in which they agree.

    Attributes:
        mean: Of each instance of each of `atoms`.
        covariances: A matrix over `atoms` for each of `strata`.
        atoms: An instance with an object that the model names is an atom of its own.
        strata: The sets of logical variables, beginning with the empty one.
    """

    mean: Float[Array, " atoms"]
    covariances: Float[Array, "strata atoms atoms"]
    _model: LiftedModel = eqx.field(repr=False)  # conditioning on its equations loses no digits
    atoms: tuple[str, ...] = eqx.field(static=True)
    strata: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    _is_simple: bool = eqx.field(static=True, repr=False)

    @property
    def variance(self) -> Float[Array, " atoms"]:
        """Of one instance of each atom."""
        return jnp.diagonal(self.covariances, 0, 1, 2).sum(0)

    @property
    def matrix(self) -> Float[Array, "atoms atoms"]:
        """The covariance of any two different instances, if no factor shares a variable between two atoms."""
        self._check_simple()
        return self.covariances[0] - jnp.diag(self._own_of_single_instances)

    @property
    def variances(self) -> Float[Array, " atoms"]:
        """What each instance's variance adds to the diagonal of `matrix`."""
        self._check_simple()
        return jnp.diagonal(self.covariances[1:], 0, 1, 2).sum(0) + self._own_of_single_instances

    def query(self, atoms: str | Sequence[str], evidence: Evidence = None, *, throw: bool = True) -> Gaussian:
        """As the model's."""
        return self._model.query(atoms, evidence, throw=throw)

    @property
    def _own_of_single_instances(self) -> Float[Array, " atoms"]:
        """A network's atom without variables has its own noise in the first matrix."""
        structure = self._model._structure
        if not structure.is_directed or structure.named:
            return jnp.zeros_like(self.mean)
        return jnp.where(np.array([not axes for axes in structure.atoms.values()]), self._model.variances, 0)

    def _check_simple(self) -> None:
        if not self._is_simple:
            raise InputError(
                "atoms that share a logical variable have no one covariance for all pairs of instances; "
                "`covariances` has a matrix for each of `strata`"
            )


def joint_of(model: LiftedModel) -> LiftedGaussian:
    structure, extent = model._structure, model._extent
    partition = Partition.of_model(structure, extent)
    check_anchored(structure, partition, [], extent)
    layout, labels = prior_layout(structure, (), partition), extent.domains.labels
    answer, code = _moments(
        model._numbers, layout.equations, layout.scales(partition), options=limits_of(model.variances)
    )
    (mean, covariances), _ = checked(answer, code, True, lambda *_: "some atom")
    return LiftedGaussian._assembled(
        mean=model._guarded(mean),
        covariances=model._guarded(covariances),
        _model=model,
        atoms=tuple(block.written(structure, extent.domains) for block in layout.blocks),
        strata=tuple(tuple(labels[group.domain] for group in key) for key in layout.strata),
        _is_simple=all(
            sum(variable in term.variables for term in factor.terms) <= 1
            for factor in structure.factors
            for variable in range(factor.free)
        ),
    )


@compiled
def _moments(numbers: Numbers, equations: Equations, scales: Scales, *, options: Any) -> tuple[Any, Code]:
    numbers, fault = usable(numbers)
    strata = Strata(numbers, equations, scales)
    moments = strata.means, strata.components(jnp.arange(equations.columns.shape[1]))
    found = {
        Fault.overflow: overflows(options, *moments).any()[None],
        Fault.cancellation: strata.is_lost[None],
    }
    return moments, jnp.maximum(fault, worst(found))
