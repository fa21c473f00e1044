"""Products of probabilities, which neither underflow nor lose their derivative at 0."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float


def in_logs(factors: Float[Array, "*entries"], total: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The product of each group that `total` sums, as `exp(first) * second`. The second is 0 or 1.

    Factors of 0 stay out of the logarithm. A lone one still has a derivative: the product of the others.
    """
    is_zero = factors == 0
    zeros, lone = total(is_zero.astype(factors.dtype)), total(is_zero * factors)
    return total(jnp.log(jnp.where(is_zero, 1, factors))), jnp.where(zeros == 0, 1, (zeros == 1) * lone)
