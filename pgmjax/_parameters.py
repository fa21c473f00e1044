"""A model split into what an optimiser may move, and the rest."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree

from ._learnable import Fixed, Free, Learn
from .gaussian._learnable import NetworkFrom
from .gaussian._network import GaussianNetwork
from .hinge._learnable import WeightsFrom
from .hinge._mrf import HingeMRF
from .hybrid._learnable import HybridFrom, Learned
from .hybrid._network import HybridNetwork
from .lifted._learnable import LiftedFrom
from .lifted._model import LiftedModel


def partition(model: PyTree, *, learn: Learn = None) -> tuple[PyTree, PyTree]:
    """Parameters for any optimiser, and the rest of a model. Whatever values they take, the model is valid.

    The parameters start at 0, so weight decay pulls towards the starting model. Inputs and the other data
    stay in the rest, where no optimiser can reach them.

    Args:
        model: A model, or a pytree that holds models beside other things, such as a neural network, whose
            floating-point arrays are all parameters.
        learn: Maps kinds of parameters to `True`, `False`, a mask, or those to learn: positions of "weights",
            names for "intercepts" and "variances", and edges for "coefficients". A relational model has
            "shifts" and "variances", by position, and a hybrid network also "probabilities", by name.
            Other kinds stay fixed.
    """

    def rest_of(node: Any) -> Any:
        if isinstance(node, HingeMRF):
            return WeightsFrom(node, learn)
        if isinstance(node, GaussianNetwork):
            return NetworkFrom.of(node, learn)
        if isinstance(node, HybridNetwork):
            return HybridFrom.of(node, Learned.of(node.structure, learn))
        if isinstance(node, LiftedModel):
            return LiftedFrom.of(node, learn)
        return None if eqx.is_inexact_array(node) else node

    def params_of(node: Any, rest: Any) -> Any:
        return rest.origin() if isinstance(rest, Fixed) else node if eqx.is_inexact_array(node) else None

    rest = jax.tree.map(rest_of, model, is_leaf=_is_model)
    return jax.tree.map(params_of, model, rest, is_leaf=_is_model), rest


def combine(params: PyTree, rest: PyTree) -> PyTree:
    """The model that `partition` split, at these parameters."""

    def join(fixed: Any, free: Any) -> Any:
        return fixed.combine(free) if isinstance(fixed, Fixed) else free if fixed is None else fixed

    return jax.tree.map(join, rest, params, is_leaf=_is_rest)


def starting(params: PyTree, rest: PyTree) -> PyTree:
    """The parameters at which training begins."""
    return jax.tree.map(
        lambda fixed, free: fixed.start() if isinstance(fixed, Fixed) else free,
        rest,
        params,
        is_leaf=_is_rest,
    )


def is_own(node: Any) -> bool:
    """Whether a node of the parameters belongs to one of this library's models."""
    return isinstance(node, Free)


def _is_model(node: Any) -> bool:
    return isinstance(node, HingeMRF | GaussianNetwork | HybridNetwork | LiftedModel)


def _is_rest(node: Any) -> bool:
    return node is None or isinstance(node, Fixed)
