"""The parts of a relational model."""

from dataclasses import KW_ONLY, dataclass

from jaxtyping import ArrayLike


@dataclass(frozen=True)
class RelationalNormal:
    """The potential `exp(-(first - second - shift)^2 / (2 variance))`.

    Attributes:
        first: An atom.
        second: Another atom, or a number, which makes this a prior with that mean.
        where: Constraints on its logical variables, as in `"S != 'stock' & B != 0"`.
    """

    first: str
    second: str | ArrayLike = 0.0
    _: KW_ONLY
    variance: ArrayLike
    shift: ArrayLike = 0.0
    where: str | None = None
