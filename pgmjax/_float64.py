"""Float64 inside a function, whatever precision its caller runs in.

`jax.enable_x64` covers tracing only: a transform applied later, outside its scope, narrows the arrays again.
So the function becomes one primitive, whose rules reopen the scope. It is differentiable to any order, in
both modes, at the price of repeating the forward pass.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Widens the floating-point arrays among the positional arguments, and narrows those of the result.

    The results take the type of the first such array. Keyword arguments are static.
    """

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **static: Arguments.kwargs) -> Result:
        dtype = next(leaf.dtype for leaf in jax.tree.leaves(arguments) if _is_float(leaf))

        def widened(*arguments: Any) -> Result:
            return _cast(partial(function, **static)(*_cast(arguments, jnp.float64)), dtype)

        return widened(*arguments) if jax.enable_x64.value else _sealed(widened, *arguments)

    return wrapper


def remainder(values: Float[Array, "*shape"], precision: jnp.finfo) -> Float[Array, "*shape"]:
    """What narrowing would lose. XLA removes a pair of casts, but not `reduce_precision`."""
    return lax.stop_gradient(values - lax.reduce_precision(values, precision.nexp, precision.nmant))


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if _is_float(leaf) else leaf, tree)


def _sealed(function: Callable[..., Result], *arguments: Any) -> Result:
    with jax.enable_x64(True):
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.structure(shapes).unflatten(_call.bind(*jax.tree.leaves(arguments), jaxpr=jaxpr))


def _run(*arguments: Array, jaxpr: ClosedJaxpr) -> Sequence[Array]:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*arguments)


def _varying(jaxpr: ClosedJaxpr, arguments: Sequence[Any], free: Sequence[int]) -> Callable[..., list[Array]]:
    """The floating-point results as a function of the arguments at the positions `free`."""

    def function(*values: Array) -> list[Array]:
        chosen: dict[int, Any] = dict(zip(free, values, strict=True))
        results = _run(*(chosen.get(place, fixed) for place, fixed in enumerate(arguments)), jaxpr=jaxpr)
        return list(filter(_is_float, results))

    return function


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, jaxpr: ClosedJaxpr) -> tuple[Any, Any]:
    free = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def push(primals: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        return jax.linearize(_varying(jaxpr, primals, free), *(primals[at] for at in free))[1](*tangents)

    results = _call.bind(*primals, jaxpr=jaxpr)
    pushed = iter(_sealed(push, primals, [tangents[place] for place in free]))
    return results, [
        next(pushed) if _is_float(result) else ad.Zero(jax.typeof(result).to_tangent_aval())
        for result in results
    ]


def _transpose(cotangents: Sequence[Any], *arguments: Any, jaxpr: ClosedJaxpr) -> list[Array | None]:
    free = [place for place, argument in enumerate(arguments) if ad.is_undefined_primal(argument)]

    def pull(known: Sequence[Array | None], cotangents: list[Array]) -> Sequence[Array]:
        shapes = (arguments[place].aval for place in free)
        return jax.linear_transpose(_varying(jaxpr, known, free), *shapes)(cotangents)

    known = [None if place in free else argument for place, argument in enumerate(arguments)]
    pulled = iter(_sealed(pull, known, list(map(ad.instantiate_zeros, cotangents))))
    return [next(pulled) if argument is None else None for argument in known]


def _batch(arguments: Sequence[Array], axes: Sequence[int | None], *, jaxpr: ClosedJaxpr) -> tuple[Any, Any]:
    results = _sealed(jax.vmap(partial(_run, jaxpr=jaxpr), tuple(axes)), *arguments)
    return results, [0] * len(results)


def _lower(context: Any, *arguments: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(_run, multiple_results=True)(context, *arguments, jaxpr=jaxpr)


_call = Primitive("in_float64")
_call.multiple_results = True
_call.is_high = lambda *_, **__: False  # its own lowering expands any high-level primitives inside it
_call.def_impl(_run)
_call.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
mlir.register_lowering(_call, _lower)
