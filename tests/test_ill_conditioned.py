"""Inputs on which a plain ADMM stops early, stalls or overflows. The answers are in closed form."""

import jax
import numpy as np
import pytest

import pgmjax as pj

pytestmark = pytest.mark.optimised


def solve(rules, targets, observations=None, **options):
    return pj.map_state(pj.Program(rules).ground(observations=observations, targets=targets).mrf, **options)


def pulled_apart(name, weight, power="^2"):
    return f"""
        {3 * weight}: {name}('a') >= 0.9 {power}
        {2 * weight}: {name}('a') <= {name}('b') {power}
        {weight}: {name}('b') <= 0 {power}
    """


@pytest.mark.slow
@pytest.mark.parametrize(("power", "answer"), [("^2", [0.9 * 9 / 11, 0.9 * 6 / 11]), ("", [0.9, 0.9])])
def test_heavy_and_light_components(power, answer, precision):
    rules = pulled_apart("Heavy", 1e6, power) + pulled_apart("Light", 1e-3, power)
    solution = solve(rules, {"Heavy": ["a", "b"], "Light": ["a", "b"]})
    np.testing.assert_allclose(solution.value, answer * 2, atol=1e-3)


@pytest.mark.parametrize("power", ["^2", ""])
@pytest.mark.parametrize(("tie", "prior"), [(1e3, 1e-2), (1e6, 1e-3)])
def test_a_strong_tie_between_weak_priors_beside_a_heavy_component(tie, prior, power):
    rules = f"{tie}: P('a') = P('b') {power}\n{2 * prior}: P('a') = 0.9 ^2\n{prior}: P('b') = 0 ^2"
    solution = solve(rules + pulled_apart("Heavy", 1e6), {"P": ["a", "b"], "Heavy": ["a", "b"]})
    np.testing.assert_allclose(solution.value[:2], 0.6, atol=1e-3)


def chain(length, rule="1: Next(A, B) & P(A) -> P(B) ^2"):
    observations = {"Next": [(i, i + 1) for i in range(length + 1)], "P": [(0, 1), (length + 1, 0)]}
    targets = {"P": range(1, length + 1), "Heavy": ["a", "b"]}
    # The heavy component's energy hides the chain's from the gap.
    return (
        pj.Program(rule + pulled_apart("Heavy", 1e3)).ground(observations=observations, targets=targets).mrf
    )


@pytest.mark.slow
def test_a_chain_of_ten_thousand_atoms():
    solution = jax.jit(pj.map_state)(chain(10_000))
    np.testing.assert_allclose(solution.value[:-2], np.linspace(1, 0, 10_002)[1:-1], atol=1e-3)


def test_an_unfinished_chain_is_never_called_converged():
    mrf, ramp = chain(300), np.linspace(1, 0, 302)[1:-1]
    statuses = set()
    for steps in np.geomspace(10, 20_000, 25).astype(int):
        solution = pj.map_state(mrf, pj.ADMM(max_steps=int(steps)), throw=False)
        statuses.add(int(solution.status))
        assert solution.status == pj.Status.out_of_steps or abs(solution.value[:-2] - ramp).max() < 1e-3
    assert statuses == {pj.Status.converged, pj.Status.out_of_steps}


@pytest.mark.parametrize("link", ["5: P(A) - P(B) + Next(A, B) <= 1", "Next(A, B) & P(A) -> P(B) ."])
def test_a_chain_of_linear_or_hard_links(link):
    rules = f"{link}\n2: P('0') = 1 ^2\n0.5: P('499') = 0 ^2" + pulled_apart("Heavy", 1e3)
    solution = solve(
        rules, {"P": range(500), "Heavy": ["a", "b"]}, {"Next": [(i, i + 1) for i in range(499)]}
    )
    np.testing.assert_allclose(solution.value[:-2], 0.8, atol=5e-3)


@pytest.mark.parametrize("power", ["^2", ""])
def test_an_optimal_energy_of_zero(power, precision):
    rules = f"1: P('a') >= 0.7 {power}\n1: P('a') <= P('b') {power}\n1: P('b') <= 0.7 {power}"
    solution = solve(rules, {"P": ["a", "b"]})
    np.testing.assert_allclose(solution.value, 0.7, atol=1e-3)
    assert solution.energy < 1e-7 and solution.gap <= 1e-4


@pytest.mark.parametrize("weights", [[0, 1, 3], [0, 0, 0]])
def test_weights_of_zero(weights):
    program = pj.Program("1: P('a') = P('b') ^2\n1: P('a') = 1 ^2\n1: P('b') = 1 ^2\nP(+X) = 1 .")
    solution = pj.map_state(program.with_weights(weights).ground(targets={"P": ["a", "b"]}).mrf)
    np.testing.assert_allclose(solution.value, [0.25, 0.75] if any(weights) else [0.5, 0.5], atol=1e-3)


@pytest.mark.parametrize("excess", [0.5, 1e-3])
def test_infeasible_hard_rules(excess, precision):
    rules = f"P('a') + P('b') <= 1 .\nP('a') >= 0.5 .\nP('b') >= {0.5 + excess} .\n1: !P(X) ^2"
    solution = solve(rules, {"P": ["a", "b"]}, throw=False)
    assert solution.status == pj.Status.infeasible
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(solution))


def test_hard_rules_that_agree_only_up_to_rounding():
    rules = "P('a') + P('b') = 0.3 .\nP('a') = 0.1 .\nP('b') = 0.2 .\n1: !P(X) ^2"
    np.testing.assert_allclose(solve(rules, {"P": ["a", "b"]}).value, [0.1, 0.2], atol=2e-4)


def test_weights_beyond_float64_are_refused():
    rules = "1e12: P('a') = P('b') ^2\n2e-9: P('a') = 0.9 ^2\n1e-9: P('b') = 0 ^2"
    with pytest.raises(pj.SolveError, match="ill-conditioned"):
        solve(rules, {"P": ["a", "b"]})


def test_one_sum_over_many_atoms():
    scores = np.random.default_rng(0).random(20_000).round(4)
    solution = solve(
        "1: P(X) = Score(X) ^2\nP(+X) = 100 .", {"P": range(len(scores))}, {"Score": enumerate(scores)}
    )
    # The projection onto the simplex lowers every score by one amount.
    ordered = np.sort(scores)[::-1]
    shift = np.max((np.cumsum(ordered) - 100) / np.arange(1, len(scores) + 1))
    np.testing.assert_allclose(solution.value, np.maximum(scores - shift, 0), atol=1e-4)


CONFLICT = "1e6: Q('a') = 1 ^2\n1e6: Q('a') = 0 ^2\n"


@pytest.mark.slow
@pytest.mark.parametrize("rules", ["1: {0} ^2\n1: {1} ^2\n1: P(X) <= 0.95", "1: {0}\n1: {1}"])
def test_a_level_chain_with_linear_rules_beside_a_heavy_conflict(rules, monkeypatch):
    monkeypatch.setattr("pgmjax.hinge._solve.POLISHING_WORK", 0)  # as for a large problem
    rules = rules.format("Next(A, B) & P(A) -> P(B)", "Next(A, B) & P(B) -> P(A)")
    observations = {"Next": [(i, i + 1) for i in range(1001)], "P": [(0, 0.9), (1001, 0.9)]}
    solution = solve(CONFLICT + rules, {"P": range(1, 1001), "Q": ["a"]}, observations)
    np.testing.assert_allclose(solution.value[:-1], 0.9, atol=5e-3)


@pytest.mark.parametrize("scale", [1e-3, 0.03, 1e3])
def test_coefficients_far_from_one(scale):
    rules = f"1: {scale} P('a') - {scale} P('b') = 0 ^2\n1: {scale} P('b') = {0.7 * scale} One('x') ^2"
    np.testing.assert_allclose(
        solve(CONFLICT + rules, {"P": ["a", "b"], "Q": ["a"]}, {"One": ["x"]}).value[:2], 0.7, atol=1e-3
    )


def test_weak_priors_on_atoms_that_heavy_rules_pull_apart():
    rules = "1e6: P('a') - P('b') <= 0.1 ^2\n1e6: P('a') - P('b') >= 0.2 ^2\n"
    rules += "2e-3: P('a') = 0.9 ^2\n1e-3: P('b') = 0.1 ^2"
    np.testing.assert_allclose(solve(rules, {"P": ["a", "b"]}).value, [2.05 / 3, 1.6 / 3], atol=1e-3)


def test_nearly_tied_linear_weights():
    rules = "1: P('a') = 1\n0.9999: P('b') = 0\nP('a') <= P('b') ."
    np.testing.assert_allclose(solve(CONFLICT + rules, {"P": ["a", "b"], "Q": ["a"]}).value[:2], 1, atol=1e-3)


def test_a_weight_that_float32_would_lose():
    with jax.enable_x64(False), pytest.raises(pj.InputError, match="too small for float32"):
        solve("1e-50: P(X) = 0.7 ^2", {"P": ["a"]})
