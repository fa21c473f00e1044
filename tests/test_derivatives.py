"""Derivatives of `map_state`, against finite differences of Clarabel's optimum and against closed forms."""

from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgmjax as pj

from .reference import TOPICS, random_arrays, topics, with_disjoint_sums

TIGHT = pj.ADMM(tolerance=1e-10)
FAMILIES = {
    "mixed": (random_arrays, pj.ADMM, 0),
    "six decades of weights": (partial(random_arrays, decades=3), pj.ADMM, 0),
    "linear": (partial(random_arrays, squared_share=0, priors=False), pj.ADMM, 0),
    "smoothed": (random_arrays, pj.ADMM, 0.1),
    "disjoint sums": (
        lambda *a, **k: with_disjoint_sums(random_arrays(*a, squared_share=1, **k)),
        pj.ProjectedGradient,
        0,
    ),
}


@jax.jit(static_argnames=("solver", "smoothing"))
def gradients(mrf, cotangent, solver, smoothing):
    """Of a projection of the state, and of the energy, in the weights and the inputs."""

    def outputs(weights, inputs):
        solution = pj.map_state(mrf.with_weights(weights).with_inputs(inputs), solver, smoothing=smoothing)
        return jnp.stack([solution.value @ cotangent, solution.energy])

    by_weights, by_inputs = jax.jacrev(outputs, (0, 1))(mrf.weights, mrf.inputs)
    return jnp.concatenate([by_weights * mrf.weights, by_inputs["x"]], axis=1)


def exact_outputs(problem, point, cotangent, smoothing):
    weights, values = problem.weights * np.exp(point[:-3]), point[-3:]
    problem = replace(problem, weights=weights).given(values)
    y = problem.smoothed_optimum(smoothing) if smoothing else problem.optimum()
    distance = np.maximum(problem.matrix @ y + problem.offsets, 0)
    rounded = np.minimum(distance, smoothing)
    linear = distance - rounded + rounded**2 / (2 * smoothing or 1)
    return np.array([y @ cotangent, weights @ np.where(problem.squared, distance**2, linear)])


@pytest.mark.filterwarnings("ignore:every hinge is linear")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_gradients_match_finite_differences(family):
    make, solver, smoothing = FAMILIES[family]
    # The seeds left out have a linear program with many optima, or an equality between inputs alone.
    problems = [make(seed, atoms=15) for seed in (0, 2, 3, 5)]
    rng, step, inputs = np.random.default_rng(0), 1e-4, [problem.feasible[-3:] for problem in problems]
    cotangent, found = rng.normal(size=12), {}
    for x64 in True, False:
        with jax.enable_x64(x64):  # one shape for all, and so one compilation
            batch = pj.stack([p.mrf({"x": x}) for p, x in zip(problems, inputs, strict=True)])
            settings = solver(tolerance=1e-10) if x64 else solver()
            members = (jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(len(problems)))
            found[x64] = [np.asarray(gradients(mrf, cotangent, settings, smoothing)) for mrf in members]
    for problem, values, double, single in zip(problems, inputs, found[True], found[False], strict=True):
        point, size = np.r_[0 * problem.weights, values], np.linalg.norm(double, axis=1)
        for direction in rng.normal(size=(3, len(point))) / np.sqrt(len(point)):
            ahead, behind = (
                exact_outputs(problem, point + s * direction, cotangent, smoothing) for s in (step, -step)
            )
            error = abs(double @ direction - (ahead - behind) / (2 * step))
            assert (error <= 1e-4 * size / np.sqrt(len(point)) + 1e-6).all()
        assert single.dtype == np.float32
        assert (np.linalg.norm(single - double, axis=1) <= 0.01 * size).all()


@pytest.mark.slow
def test_transforms_compose_in_any_order():
    mrf = topics(0).mrf
    batch = mrf.weights * jnp.array([[1, 1, 1], [0.5, 2, 3]])

    def loss(weights):
        return jnp.sum(pj.map_state(mrf.with_weights(weights)).value ** 3)

    expected = np.stack([jax.grad(loss)(weights) for weights in batch])
    assert abs(expected).min() > 1e-3
    for function in (
        jax.jit(jax.vmap(jax.grad(loss))),
        jax.vmap(jax.grad(jax.jit(loss))),
        jax.grad(lambda batch: jax.jit(jax.vmap(loss))(batch).sum()),
        jax.jit(jax.grad(lambda batch: jax.lax.map(jax.checkpoint(loss), batch).sum())),
        jax.jit(jax.vmap(jax.jacfwd(loss))),
    ):
        np.testing.assert_allclose(function(batch), expected, rtol=1e-2)


@pytest.mark.slow
def test_second_derivatives_and_evidence():
    # y1 = a y0 / (a + b) under a (y0 - y1)^2 + b y1^2, where the energy is a b y0^2 / (a + b).
    def closed_form(point):
        a, b, held = point
        return jnp.stack([held, a * held / (a + b), a * b * held**2 / (a + b)])

    def solved(point):
        solution = pj.map_state(mrf.with_weights(point[:2]), TIGHT, evidence=jnp.append(point[2], jnp.nan))
        return jnp.append(solution.value, solution.energy)

    with jax.enable_x64(True):
        mrf, point = (
            pj.HingeMRF.from_arrays([[1, -1], [0, 1]], [0, 0], [1, 1], squared=True),
            jnp.array([2, 3, 0.7]),
        )
        for transform in jax.jacrev, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f)):
            np.testing.assert_allclose(
                jax.jit(transform(solved))(point), transform(closed_form)(point), atol=1e-7
            )


DEGENERATE = {
    "a tie between linear rules": (
        {"matrix": [[1, 0], [-1, 0]], "offsets": [-0.2, 0.8], "weights": [1, 1]},
        [0, 0],
    ),
    "a flat region": (
        {"matrix": [[-1, -1], [1, 1]], "offsets": [1, 0], "weights": [1, 1], "squared": True},
        [0.25, -0.25],
    ),
    "a weight of 0": (
        {"matrix": [[-1, 0], [1, 0]], "offsets": [0.8, 0], "weights": [2, 0], "squared": True},
        None,
    ),
    "all weights 0": (
        {"matrix": [[-1, 1], [1, 0]], "offsets": [0.8, 0], "weights": [0, 0], "squared": True},
        [0, 0],
    ),
    "redundant constraints": (
        {
            "matrix": -np.eye(2),
            "offsets": [1, 1],
            "weights": [1, 1],
            "squared": True,
            "equalities": ([[1, 1], [2, 2]], [1, 2]),
            "inequalities": ([[1, 1], [3, 3]], [1, 3]),
        },
        [0.25, -0.25],
    ),
}


@pytest.mark.filterwarnings("ignore:every hinge is linear")
@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.slow
def test_degenerate_problems_have_finite_gradients(case):
    arrays, expected = DEGENERATE[case]
    mrf = pj.HingeMRF.from_arrays(**arrays)

    def outputs(weights):
        solution = pj.map_state(mrf.with_weights(weights))
        return jnp.stack([solution.value[0], solution.value.sum(), solution.energy])

    first, total, energy = jax.jit(jax.jacrev(outputs))(mrf.weights)
    assert abs(np.array([first, total, energy])).max() < 3
    if case == "a flat region":  # only the sum is determined, and each atom takes half of its change
        np.testing.assert_allclose([2 * first, total], [expected] * 2, atol=1e-3)
    elif expected is not None:
        np.testing.assert_allclose(first, expected, atol=1e-3)


def test_a_rule_of_weight_0_has_a_gradient():
    mrf = pj.HingeMRF.from_arrays([[-1], [1], [1]], [0.8, 0, 0], [1, 1, 0], squared=True)
    gradient = jax.grad(lambda w: pj.map_state(mrf.with_weights(w)).value[0])(mrf.weights)
    np.testing.assert_allclose(gradient, [0.2, -0.2, -0.2], atol=1e-4)


@pytest.mark.parametrize("tie", [1e3, 1e7])
@pytest.mark.slow
def test_a_stiff_tie_between_weak_priors_is_not_taken_for_flat(tie):
    matrix, offsets = [[1, -1], [-1, 1], [-1, 0], [0, 1]], [0, 0, 0.9, -0.1]
    mrf = pj.HingeMRF.from_arrays(matrix, offsets, [tie, 0.01, 0.01], rules=[0, 0, 1, 2], squared=True)
    for mode in jax.jacrev, jax.jacfwd:
        gradient = jax.jit(mode(lambda w: pj.map_state(mrf.with_weights(w)).value[0]))(mrf.weights)
        np.testing.assert_allclose(gradient[1:], [20, -20], rtol=1e-2)


def test_a_warm_start_that_needs_no_steps_has_the_gradient_of_the_new_weights():
    mrf = topics(0, rules=TOPICS.replace("Topic(D, +T) = 1 .", "")).mrf
    start = pj.map_state(mrf, pj.ADMM(tolerance=1e-7))
    assert pj.map_state(mrf.with_weights(3 * mrf.weights), start=start).steps == 0
    gradient = jax.grad(lambda weights: pj.map_state(mrf.with_weights(weights), start=start).value.sum())
    np.testing.assert_allclose(3 * gradient(3 * mrf.weights), gradient(mrf.weights), rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "slope"),
    [("1: S(X) -> B(X) ^2\n1: !B(X) ^2", 0.5), ("1: B(X) = S(X) ^2", 1), ("1: !B(X) ^2\nB(X) = S(X) .", 1)],
)
def test_inputs_of_0_and_1_have_their_inward_derivative(rules, slope):
    tables = {"observations": {"S": [(0, 0), (1, 0.5), (2, 1)]}, "targets": {"B": [[0], [1], [2]]}}
    mrf = pj.Program(rules).ground(**tables, inputs=["S"]).mrf
    gradient = jax.grad(lambda inputs: pj.map_state(mrf.with_inputs(inputs)).value.sum())(mrf.inputs)
    np.testing.assert_allclose(gradient["S"], slope, atol=1e-3)


def test_a_sum_that_hard_rules_fix_has_no_gradient():
    mrf = topics(0).mrf
    gradient = jax.grad(lambda x: pj.map_state(mrf.with_inputs(x)).value.sum())(mrf.inputs)
    assert abs(gradient["Classifier"]).max() < 1e-6


@pytest.mark.slow
def test_linear_hinges_warn_unless_smoothed_or_through_the_energy():
    mrf = pj.HingeMRF.from_arrays([[-1, 1], [1, 0]], [0, 0], [2, 1], inputs={"x": [0.9]})

    def solve(weights, inputs=mrf.inputs, **options):
        return pj.map_state(mrf.with_weights(weights).with_inputs(inputs), **options)

    with pytest.warns(pj.ProgramWarning, match="smoothing=0.1"):
        assert not jax.grad(lambda w: solve(w).value[0])(mrf.weights).any()
    np.testing.assert_allclose(jax.grad(jax.jit(lambda w: solve(w).energy))(mrf.weights), [0, 0.9], atol=1e-3)
    assert jax.grad(lambda x: solve(mrf.weights, x).value[0])(mrf.inputs)["x"] == pytest.approx(1)
    # Smoothed, the state is x - smoothing * w1 / w0.
    smooth = jax.grad(lambda w, width: solve(w, smoothing=width).value[0], (0, 1))(mrf.weights, 0.1)
    np.testing.assert_allclose(np.append(*smooth), [0.025, -0.05, -0.5], rtol=1e-2)


def test_a_failed_member_has_its_own_status_and_no_gradient():
    mrf = topics(0).mrf

    def loss(weights):
        solution = pj.map_state(mrf.with_weights(weights), throw=False)
        return jnp.sum(solution.value**2) + solution.energy, solution.status

    batch = jnp.stack([mrf.weights, -mrf.weights, mrf.weights * jnp.nan])
    gradient, status = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(batch)
    assert status.tolist() == [pj.Status.converged, *[pj.Status.invalid_input] * 2]
    assert gradient[0].all() and not gradient[1:].any()


def test_a_bare_gradient_still_raises():
    mrf = topics(0).mrf
    gradient = jax.grad(lambda w: pj.map_state(mrf.with_weights(w), pj.ADMM(max_steps=2)).value[0])
    with pytest.raises(eqx.EquinoxRuntimeError, match="ran out of steps"):
        eqx.filter_jit(gradient)(mrf.weights)
    with pytest.raises(pj.SolveError, match="ran out of steps"):
        gradient(mrf.weights)


def test_memory_does_not_grow_with_the_steps_and_promotion_is_strict():
    mrf = topics(0).mrf

    def memory(steps):
        gradient = jax.grad(lambda w: pj.map_state(mrf.with_weights(w), pj.ADMM(max_steps=steps)).value[0])
        return jax.jit(gradient).lower(mrf.weights).compile().memory_analysis().temp_size_in_bytes

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert memory(10**6) == pytest.approx(memory(100), rel=0.05)
