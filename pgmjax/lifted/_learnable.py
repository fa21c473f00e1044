"""A lifted model's numbers as unconstrained parameters."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int

from .._errors import InputError
from .._learnable import Fixed, Learn
from ..gaussian._equations import Parameters
from ..gaussian._learnable import Changes, Chosen, mask_of, scaled_variances
from ..gaussian._names import Names, listed
from ._model import LiftedModel
from ._network import LiftedNetwork
from ._syntax import Atom, parse_atom


def chosen_in(model: LiftedModel, learn: Learn) -> Chosen:
    count = len(model.variances)
    if isinstance(model, LiftedNetwork):
        atoms = Names(model.atoms)
        owners = {"intercepts": atoms, "coefficients": Names(model.edges), "variances": atoms}
    else:
        owners = {"shifts": Names(range(count)), "variances": Names(range(count))}
    learn = dict.fromkeys(owners, True) if learn is None else learn
    if not isinstance(learn, Mapping) or learn.keys() - owners.keys():
        raise InputError(
            f"this model learns {list(owners)}, as in learn={{'variances': True}}; found {learn!r}"
        )
    masks = [mask_of(names, kind, _respelt(learn.get(kind, False), names)) for kind, names in owners.items()]
    return Chosen(masks[0], masks[1] if len(masks) > 2 else np.zeros(0, bool), masks[-1])


def _respelt(choice: Any, names: Names) -> Any:
    """Atoms and edges as the model writes them, from any spacing or their bare names."""

    def key(item: Any, is_bare: bool = False) -> Any:
        if isinstance(item, str):
            return Atom(parse_atom(item).name, ()) if is_bare else parse_atom(item)
        return tuple(key(end, is_bare) for end in item) if isinstance(item, tuple | list) else item

    if isinstance(choice, bool) or isinstance(names.labels, range):
        return choice
    bare = [key(label, True) for label in names.labels]
    spellings = {each: label for each, label in zip(bare, names.labels, strict=True) if bare.count(each) == 1}
    spellings |= {key(label): label for label in names.labels}
    return [spellings.get(key(item), item) for item in listed(choice)]


class LiftedFrom(Fixed):
    model: LiftedModel
    chosen: tuple[Int[Array, " chosen"], ...]

    @classmethod
    def of(cls, model: LiftedModel, learn: Learn) -> Self:
        return cls(model, jax.device_put(chosen_in(model, learn).places))

    def origin(self) -> Changes:
        return Changes.none(self.chosen, self.model.variances.dtype)

    def combine(self, params: Changes) -> LiftedModel:
        offsets, coefficients, variances = _changed(self.model._numbers.parameters, self.chosen, params)
        return self.model._replaced(_offsets=offsets, _coefficients=coefficients, variances=variances)


@eqx.filter_jit
def _changed(parameters: Parameters, chosen: tuple[Array, ...], changes: Changes) -> Parameters:
    shift, slope, logs = changes.spread(parameters, chosen)
    return Parameters(
        parameters.intercepts + shift,
        parameters.coefficients + slope,
        scaled_variances(parameters.variances, logs),
    )
