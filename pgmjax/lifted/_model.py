"""What both kinds of lifted model can do."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, overload

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._errors import InputError
from .._files import FilePath
from .._random import seeds
from .._shapes import shape_of
from .._xla import is_traced
from ..gaussian import _definition as definition
from ..gaussian._arrays import float_type
from ..gaussian._dense import Moments
from ..gaussian._digits import Digits
from ..gaussian._equations import Parameters
from ..gaussian._faults import checked, checked_moments
from ..gaussian._gaussian import Gaussian, from_moments
from ..gaussian._module import Module
from ..gaussian._names import Names
from ..gaussian._network import KINDS, LogProb, Marginals
from . import _inference as inference
from . import _json
from ._call import Call
from ._cells import Cells
from ._domains import Domain, Domains, Extent, Sizes, stored_sizes
from ._evidence import LiftedEvidence, read
from ._sampling import prior_of, sample
from ._strata import Numbers
from ._structure import Structure
from ._syntax import texts_of
from ._targets import every_atom, picked, queried

if TYPE_CHECKING:
    from ._joint import LiftedGaussian

Evidence = Mapping[str, Any] | LiftedEvidence | None


class Blueprint(NamedTuple):
    """What follows from a model's text and its domains."""

    structure: Structure
    owners: Names  # of the offsets and the variances
    children: tuple[int, ...]  # the owner of each coefficient


class LiftedModel(Module):
    """Its leaves are its parameters and the domains' sizes, whose number does not depend on those."""

    variances: Float[Array, " factors"]
    _offsets: Float[Array, " factors"]
    _coefficients: Float[Array, " coefficients"]
    _sizes: Sizes = eqx.field(repr=False)
    _text: Any = eqx.field(static=True)  # the atoms as they were written
    _structure: Structure = eqx.field(static=True, repr=False)
    _domains: Domains = eqx.field(static=True, repr=False)
    _digits: Digits = eqx.field(static=True, repr=False)
    _KINDS: ClassVar[tuple[str, str, str]] = KINDS

    @staticmethod
    @abstractmethod
    def _blueprint(text: Any, extent: Extent) -> Blueprint: ...

    @abstractmethod
    def _document(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _from_document(cls, document: _json.Record, domains: Mapping[str, Domain]) -> Self: ...

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Reads what `save` wrote."""
        return _json.read(path, cls.__name__, cls._from_document)

    def save(self, path: FilePath) -> None:
        """Writes JSON, with every digit."""
        valid = self._rebuilt(self.precise_parameters)  # an optimiser may have moved them
        _json.write(path, type(self).__name__, self.domains, valid._document())

    @property
    def domains(self) -> dict[str, Domain]:
        """Each logical variable's size, its objects' names as text, or the variable that it follows."""
        return self._extent.as_given()

    @property
    def precise_parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offsets, coefficients and variances in float64 on the host, with every digit given."""
        return self._digits.restored(self._numbers.parameters)

    def with_domains(self, domains: Mapping[str, Domain]) -> Self:
        """The same model with these domains changed. Other sizes need no compilation."""
        changed = Domains(self._extent.as_given(replacing=domains))
        structure = self._blueprint(self._text, changed.extent()).structure
        sizes = self._guarded(stored_sizes(changed.sizes))
        return self._replaced(_sizes=sizes, _structure=structure, _domains=changed)

    def evidence(self, evidence: Evidence) -> LiftedEvidence:
        """Evidence whose pattern is planned once, for many calls and for `with_values`."""
        return read(evidence, self._structure, self._extent, self._dtype).on_device()

    def joint(self) -> "LiftedGaussian":
        """The distribution of all atoms, in a form whose size does not depend on the domains."""
        from ._joint import joint_of

        return joint_of(self)

    def query(self, atoms: str | Sequence[str], evidence: Evidence = None, *, throw: bool = True) -> Gaussian:
        """The joint posterior of ground atoms, sums and means, in order. A batch has a mean for each row."""
        call, texts = self._call(evidence), texts_of(atoms)
        if call.evidence.pattern.varies:
            raise InputError(
                "the rows of this batch have different gaps, so no one covariance; use `marginals`"
            )
        names, planned = call.planned(
            "covariance", texts, lambda: queried(self._structure, call.extent, texts)
        )
        moments, code = call.run(inference.query, planned, ((len(names),),))
        mean, matrices, status = checked_moments(
            moments.mean, moments[1:], code, throw, call.describer(planned)
        )
        return from_moments(Moments(mean, *matrices), names, status=status)

    @overload
    def marginals(
        self, atom: str, evidence: Evidence = None, *, at: Any = None, throw: bool = True
    ) -> Marginals: ...
    @overload
    def marginals(
        self, atom: list[str] | tuple[str, ...], evidence: Evidence = None, *, throw: bool = True
    ) -> dict[str, Marginals]: ...
    def marginals(self, atom: Any, evidence: Evidence = None, *, at: Any = None, throw: bool = True) -> Any:
        """The posterior mean and variance of an atom's instances, with an axis for each logical variable.

        `at` picks some instead: positions or names, a tuple of such columns, or a frame with those columns.
        Several atoms share one solve, and give a mapping.
        """
        call, texts = self._call(evidence), texts_of(atom)

        def targets() -> tuple[tuple[tuple[int, ...], ...], list[Cells]]:
            cells = [picked(self._structure, call.extent, text, at) for text in texts]
            return tuple(each.shape for each in cells), [each for each in cells if each.size]

        shapes, planned = call.planned("variances", texts if at is None else None, targets)
        parts, code = call.run(inference.marginals, planned, shapes)
        parts, status = checked(parts, code, throw, call.describer(planned))
        found = {
            text: Marginals(mean, variance, status)
            for text, (mean, variance) in zip(texts, parts, strict=True)
        }
        return found[atom] if isinstance(atom, str) else found

    @overload
    def log_prob(self, evidence: Evidence, *, throw: Literal[True] = True) -> Float[Array, "*batch"]: ...
    @overload
    def log_prob(self, evidence: Evidence, *, throw: Literal[False]) -> LogProb: ...
    def log_prob(self, evidence: Evidence, *, throw: bool = True) -> Float[Array, "*batch"] | LogProb:
        """The log density of the evidence. Where the prior floats, given one of the anchoring values."""
        call = self._call(evidence)
        planned = call.density()
        value, code = call.run(inference.log_prob, planned, ())
        value, status = checked(value, code, throw, call.describer(planned))
        return value if status is None else LogProb(value, status)

    def sample(
        self, key: PRNGKeyArray, shape: int | Sequence[int] = (), evidence: Evidence = None
    ) -> dict[str, Float[Array, "..."]]:
        """Exact draws of each atom, with the axes `shape`, those of the evidence's batch, and its own."""
        call = self._call(evidence)
        batch, pattern = shape_of(shape) + call.evidence.batch, call.evidence.pattern
        atoms = every_atom(self._structure, call.extent, math.prod(batch))
        prior, planned = call.planned(
            "means", (), lambda: (prior_of(self._structure, call.extent, atoms, pattern), atoms)
        )
        shapes = tuple(each.shape for each in atoms)
        draws, code = call.run(sample, planned, shapes, prior, seeds(key, (1,)), batch=batch)
        return dict(zip(self.atoms, checked(draws, code, True, call.describer(planned))[0], strict=True))

    @property
    def atoms(self) -> tuple[str, ...]:
        """Each with its logical variables."""
        return tuple(self._structure.written(atom, (), self._domains) for atom in self._structure.atoms)

    def _build(self, text: Any, domains: Mapping[str, Domain] | None, parameters: Sequence[Any]) -> None:
        known = Domains({} if domains is None else domains)
        structure = self._blueprint(text, known.extent()).structure
        vars(self).update(_sizes=stored_sizes(known.sizes), _text=text, _structure=structure, _domains=known)
        vars(self).update(_digits=Digits([None] * 3))
        vars(self).update(vars(self._rebuilt(parameters, float_type(*parameters))))

    def _rebuilt(self, parameters: Sequence[Any], dtype: np.dtype | None = None) -> Self:
        """With each of the three kinds of parameters that is not None."""
        _, owners, children = self._blueprint(self._text, self._domains.extent(self._sizes))
        fields, digits, dtype = {}, self._digits, dtype or self._dtype
        named = zip(("_offsets", "_coefficients", "variances"), self._KINDS, parameters, strict=True)
        for index, (field, kind, values) in enumerate(named):
            if values is not None:
                values = definition.checked_values(owners, np.array(children, int), kind, values)
                digits, fields[field] = digits.replaced(index, values), definition.stored(values, kind, dtype)
                if kind == "variance" and not self._structure.is_directed:
                    _check_positive(values, owners)
        return self._replaced(**fields, _digits=digits)

    def _guarded(self, answer: Array) -> Array:
        """For what the host has made from the sizes, which under a transform it has only assumed."""
        if not is_traced(self._sizes):
            return answer
        return checked(answer, self._domains.fault(self._sizes), True, lambda *_: "")[0]

    def _call(self, evidence: Evidence) -> Call:
        return Call(self._structure, self._extent, self._numbers, evidence)

    def _replaced(self, **fields: Any) -> Self:
        return self._assembled(**vars(self) | fields)

    @property
    def _dtype(self) -> np.dtype:
        return self.variances.dtype

    @property
    def _extent(self) -> Extent:
        if self._sizes.ndim > 2 or self.variances.ndim > 1:
            raise InputError("this is a batch of models; call it under `jax.vmap`")
        return self._domains.extent(self._sizes)

    @property
    def _numbers(self) -> Numbers:
        return Numbers(Parameters(self._offsets, self._coefficients, self.variances), self._sizes)


def _check_positive(variances: Any, owners: Names) -> None:
    if not is_traced(variances) and len(zeros := np.flatnonzero(variances == 0)):
        raise InputError(f"a variance must be positive; found 0 for {owners.describe(zeros)}")
