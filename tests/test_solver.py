"""`map_state` against Clarabel, and under JAX's transforms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import huber

import pgmjax as pj

from .reference import random_arrays, with_disjoint_sums

FAMILIES = {
    "squared": {"squared_share": 1},
    "mixed": {},
    "linear": {"squared_share": 0, "priors": False},
    "no priors": {"squared_share": 1, "priors": False},
    "six decades of weights": {"decades": 3},
    "long rows": {"widest": 12},
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_random_problems_match_clarabel(family, precision):
    for seed in range(12):
        problem = random_arrays(seed, **FAMILIES[family])
        solution, optimum = pj.map_state(problem.mrf()), problem.optimum()
        best = problem.energy(optimum)
        assert solution.value.dtype == solution.energy.dtype == precision
        assert solution.gap <= 1e-4 and solution.violation <= 1e-4
        assert solution.energy == pytest.approx(problem.energy(solution.value), rel=1e-5)
        assert solution.violation == pytest.approx(problem.violation(solution.value), abs=1e-6)
        assert solution.energy == pytest.approx(best, rel=1e-4)
        assert solution.energy * (1 - solution.gap) <= best * (1 + 1e-6), "the dual bound must hold"
        if FAMILIES[family].get("priors", True):
            np.testing.assert_allclose(solution.value, optimum, atol=1e-3)


def test_a_problem_large_enough_for_several_blocks():
    rng = np.random.default_rng(0)
    problem = random_arrays(0, atoms=30, terms=9000, widest=12)
    problem.matrix[:6000] *= np.cumsum(problem.matrix[:6000] != 0, axis=1) <= 2
    problem.matrix = np.sign(problem.matrix)
    problem.offsets = -problem.matrix @ rng.random(30) + rng.normal(0, 0.3, len(problem.offsets))
    np.testing.assert_allclose(pj.map_state(problem.mrf()).value, problem.optimum(), atol=1e-3)


@pytest.mark.parametrize("family", ["mixed", "linear"])
def test_smoothing_gives_hubers_hinge(family):
    problem = random_arrays(0, **FAMILIES[family] | {"priors": True})
    mrf = problem.mrf()
    for width in 0.3, 0.01:
        solution = pj.map_state(mrf, smoothing=width)
        np.testing.assert_allclose(solution.value, problem.smoothed_optimum(width), atol=1e-3)
        distance = np.maximum(problem.matrix @ solution.value + problem.offsets, 0)
        cost = np.where(problem.squared, distance**2, huber(width, distance) / width)
        assert solution.energy == pytest.approx(problem.weights @ cost, rel=1e-5)
    assert pj.map_state(mrf, smoothing=width, start=solution).steps < solution.steps / 2
    np.testing.assert_allclose(pj.map_state(mrf, start=solution).value, problem.optimum(), atol=1e-3)


@pytest.mark.parametrize("decades", [1, 2])
def test_projected_gradient_matches_clarabel_and_keeps_the_hard_rules_exactly(decades):
    for seed in range(8):
        problem = with_disjoint_sums(random_arrays(seed, squared_share=1, decades=decades))
        with jax.enable_x64(True):
            solution = pj.map_state(problem.mrf(), pj.ProjectedGradient())
            first = pj.map_state(problem.mrf(), pj.ProjectedGradient(max_steps=1), throw=False)
        np.testing.assert_allclose(solution.value, problem.optimum(), atol=1e-3)
        assert max(problem.violation(solution.value), problem.violation(first.value)) < 1e-12


def test_projected_gradient_says_what_to_use_instead():
    solver, problem = pj.ProjectedGradient(), with_disjoint_sums(random_arrays(0))
    with pytest.raises(pj.InputError, match=r"linear hinges\. Use ADMM, or pass smoothing"):
        pj.map_state(problem.mrf(), solver)
    solution = pj.map_state(problem.mrf(), solver, smoothing=0.1)
    np.testing.assert_allclose(solution.value, problem.smoothed_optimum(0.1), atol=1e-3)
    with pytest.raises(pj.InputError, match=r"disjoint hard rules.*Use ADMM"):
        pj.map_state(random_arrays(0, squared_share=1).mrf(), solver)


def test_projected_gradient_with_evidence_and_infeasible_evidence():
    mrf = pj.HingeMRF.from_arrays(
        -np.eye(3), [0.9, 0.5, 0.1], [1, 1, 1], squared=True, equalities=([[1, 1, 1]], [1])
    )
    solution = pj.map_state(mrf, pj.ProjectedGradient(), evidence=[np.nan, np.nan, 0.2])
    np.testing.assert_allclose(solution.value, [0.6, 0.2, 0.2], atol=1e-4)
    with pytest.raises(pj.SolveError, match=r"(?s)infeasible.*equality 0"):
        pj.map_state(mrf, pj.ProjectedGradient(), evidence=[0.9, np.nan, 0.2])


def test_a_tight_tolerance_in_float64():
    problem = random_arrays(1)
    with jax.enable_x64(True):
        solution = pj.map_state(problem.mrf(), pj.ADMM(tolerance=1e-11))
    np.testing.assert_allclose(solution.value, problem.optimum(), atol=1e-8)


def test_the_dual_bound_holds_before_convergence():
    problem = random_arrays(2)
    best = problem.energy(problem.optimum())
    for steps in 1, 5, 20, 50:
        solution = pj.map_state(problem.mrf(), pj.ADMM(max_steps=steps), throw=False)
        assert (solution.status, solution.steps) == (pj.Status.out_of_steps, steps)
        assert solution.energy * (1 - solution.gap) <= best
    with pytest.raises(pj.SolveError, match="ran out of steps") as caught:
        pj.map_state(problem.mrf(), pj.ADMM(max_steps=3))
    assert caught.value.solution.status == pj.Status.out_of_steps


def test_infeasibility_agrees_with_clarabel():
    verdicts = []
    for seed in range(20):
        problem = random_arrays(seed)
        problem.inequalities[1][:] -= 0.3
        feasible = problem.optimum() is not None
        assert pj.map_state(problem.mrf(), throw=False).status == (
            pj.Status.converged if feasible else pj.Status.infeasible
        )
        verdicts.append(feasible)
    assert 3 < sum(verdicts) < 17


def test_warm_starts():
    problem = random_arrays(3, squared_share=1)
    mrf = problem.mrf()
    cold = pj.map_state(mrf)
    assert pj.map_state(mrf, start=cold).steps < cold.steps / 2
    problem.weights *= np.random.default_rng(0).uniform(0.2, 5, len(problem.weights))
    for start in cold, cold.value:
        np.testing.assert_allclose(
            pj.map_state(mrf.with_weights(problem.weights), start=start).value, problem.optimum(), atol=1e-3
        )
    with pytest.raises(pj.InputError, match="another grounding"):
        pj.map_state(random_arrays(0, atoms=13).mrf(), start=cold)


def test_evidence_is_a_hard_equality():
    problem = random_arrays(4)
    mrf, (rows, bounds) = problem.mrf(), problem.equalities
    held = [0, 5, 7]
    evidence = np.full(12, np.nan)
    evidence[held] = random_arrays(4, squared_share=1, priors=False).optimum()[held].clip(0, 1)
    problem.equalities = np.r_[rows, np.eye(12)[held]], np.r_[bounds, evidence[held]]
    solution = pj.map_state(mrf, evidence=evidence)
    np.testing.assert_allclose(solution.value, problem.optimum(), atol=1e-3)
    assert solution.energy == pytest.approx(problem.energy(solution.value), rel=1e-5)

    evidence[:2] = 0.2, 0.8  # a hard rule makes these equal
    with pytest.raises(pj.SolveError, match="evidence differs"):
        pj.map_state(mrf, evidence=evidence)
    assert pj.map_state(mrf, evidence=np.full(12, 1.5), throw=False).status == pj.Status.invalid_input


def test_jit_and_vmap_give_each_member_its_own_status():
    mrf = random_arrays(5).mrf()
    weights = jnp.stack([mrf.weights, mrf.weights[::-1], -mrf.weights])

    def solve(weights):
        return pj.map_state(mrf.with_weights(weights), throw=False)

    for batched in jax.jit(jax.vmap(solve)), jax.vmap(jax.jit(solve)):
        batch = batched(weights)
        assert batch.status.tolist() == [pj.Status.converged, pj.Status.converged, pj.Status.invalid_input]
        assert batch.value.dtype == mrf.weights.dtype
        np.testing.assert_allclose(batch.value[:2], [solve(w).value for w in weights[:2]], atol=1e-4)


def test_a_batch_of_evidence_alone():
    mrf = pj.HingeMRF.from_arrays([[1, -1], [0, 1]], [0, 0], [1, 1], squared=True)
    evidence = jnp.array([[0.8, jnp.nan], [0.2, jnp.nan]])
    values = jax.vmap(lambda row: pj.map_state(mrf, evidence=row).value)(evidence)
    np.testing.assert_allclose(values, [[0.8, 0.4], [0.2, 0.1]], atol=1e-3)


def test_a_batch_of_starts_alone():
    mrf = pj.HingeMRF.from_arrays([[1, -1], [0, 1], [-1, 0]], [0, 0, 0.9], [1, 1, 1], squared=True)
    values = jax.vmap(lambda row: pj.map_state(mrf, start=row).value)(jnp.eye(2))
    np.testing.assert_allclose(values, [[0.6, 0.3]] * 2, atol=1e-3)


def test_failure_raises_under_jit():
    mrf = pj.HingeMRF.from_arrays([[1.0, 1.0]], [0.0], [1.0], equalities=([[1, 1]], [3]))
    with pytest.raises(eqx.EquinoxRuntimeError, match="infeasible"):
        eqx.filter_jit(lambda mrf: pj.map_state(mrf).value)(mrf).block_until_ready()
    with pytest.raises(pj.SolveError, match="equality 0"):
        pj.map_state(mrf)


def test_strict_promotion_and_no_change_to_the_callers_precision():
    problem = random_arrays(6)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        value = pj.map_state(problem.mrf()).value
    np.testing.assert_allclose(value, problem.optimum(), atol=1e-3)
    assert jnp.zeros(1).dtype == value.dtype


def test_the_accelerator_form_of_the_pieces(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    problem = random_arrays(7, atoms=70, terms=300, widest=2)  # a shape that no other test has compiled
    np.testing.assert_allclose(pj.map_state(problem.mrf()).value, problem.optimum(), atol=1e-3)


def test_terms_share_a_rule():
    matrix = sparse.coo_array(([-1.0, -1.0, 1.0, 1.0], ([0, 1, 2, 3], [0, 1, 0, 1])))
    mrf = pj.HingeMRF.from_arrays(matrix, [0.8, 0.4, 0, 0], [3.0, 1.0], squared=True, rules=[0, 0, 1, 1])
    np.testing.assert_allclose(pj.map_state(mrf).value, [0.6, 0.3], atol=1e-6)
    assert repr(mrf) == "HingeMRF(2 targets, 4 terms, 2 weights)"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [-1.0]}, "not negative"),
        ({"weights": [np.nan]}, "finite"),
        ({"weights": [1.0, 2.0]}, "one for each term"),
        ({"offsets": [np.inf]}, "finite"),
        ({"offsets": [0.0, 0.0]}, "1 rows"),
        ({"matrix": [1.0, 1.0]}, "two axes"),
        ({"rules": [1]}, "from 0 to 0"),
        ({"squared": [2]}, "True or False"),
        ({"equalities": ([[1.0]], [0.0])}, "a column for each target"),
    ],
)
def test_bad_arrays(changes, message):
    with pytest.raises(pj.InputError, match=message):
        pj.HingeMRF.from_arrays(**{"matrix": [[1.0, 1.0]], "offsets": [0.0], "weights": [1.0]} | changes)


def test_bad_calls():
    mrf = pj.HingeMRF.from_arrays([[1.0, 1.0]], [0.0], [1.0])
    for call, message in [
        (lambda: mrf.with_weights([-1.0]), "not negative"),
        (lambda: mrf.with_weights([1.0, 1.0]), "expected 1 weight"),
        (lambda: mrf.energy([0.5]), r"expected 2 value\(s\) in `y`"),
        (lambda: pj.map_state(mrf, evidence=[0.5]), "one for each target"),
        (lambda: pj.map_state(None), "expected a HingeMRF"),
        (lambda: pj.map_state(mrf, "admm"), "expected a solver"),
        (lambda: pj.map_state(mrf, smoothing=-1), "smoothing must be"),
        (lambda: pj.ADMM(tolerance=0), "tolerance"),
        (lambda: pj.ADMM(max_steps=0), "max_steps"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            call()
