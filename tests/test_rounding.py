"""Łukasiewicz logic, expected scores and rounding, against brute force."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgmjax as pj
from pgmjax import logic

SIZE, CLAUSES = 10, 40
STATES = np.array(list(product([0, 1], repeat=SIZE)))


def max_sat(seed, squared=False, **hard):
    """A model, and the score of every Boolean state."""
    random = np.random.default_rng(seed)
    signs = np.zeros((CLAUSES, SIZE))
    for clause in signs:
        width = random.integers(1, 5)
        clause[random.choice(SIZE, width, replace=False)] = random.choice([-1, 1], width)
    weights = random.exponential(size=CLAUSES) ** 2
    is_satisfied = np.where(STATES[:, None], signs < 0, signs > 0).any(2)
    mrf = pj.HingeMRF.from_arrays(signs, 1 - (signs > 0).sum(1), weights, squared=squared, **hard)
    return mrf, is_satisfied @ weights


def score_of(value, scores):
    return scores[np.asarray(value) @ 2 ** np.arange(SIZE)[::-1]]


def test_operators_are_boolean_at_the_corners_and_give_a_rules_distance():
    a, b = np.array(list(product([False, True], repeat=2))).T
    for result, expected in zip(
        (logic.and_(a, b), logic.or_(a, b), logic.implies(a, b), logic.not_(a)),
        (a & b, a | b, ~a | b, ~a),
        strict=True,
    ):
        np.testing.assert_array_equal(result, expected)
    y = np.random.default_rng(0).random((50, 4)) ** [0.2, 0.2, 3, 3]
    mrf = pj.Program("1: A(X) & B(X) -> C(X) | D(X)").ground(targets={name: ["x"] for name in "ABCD"}).mrf
    truth = logic.implies(logic.and_(y[:, 0], y[:, 1]), logic.or_(y[:, 2], y[:, 3]))
    np.testing.assert_allclose(logic.not_(truth), mrf.energy(y), atol=1e-6)
    assert jax.grad(logic.and_)(0.9, 0.8) == 1 and jax.grad(logic.or_)(0.9, 0.8) == 0
    with pytest.raises(pj.InputError, match="truth value must lie in"):
        logic.and_(0.5, 2)


def test_the_expected_score_and_its_gradient_are_the_sum_over_states():
    mrf, scores = max_sat(0)
    chances = jnp.array([0, 1, 0, 1, *np.random.default_rng(0).random(SIZE - 4)])

    def exact(p):
        return jnp.where(STATES, p, 1 - p).prod(1) @ scores

    for found, expected in zip(
        jax.value_and_grad(lambda p: pj.expected_score(mrf, p))(chances),
        jax.value_and_grad(exact)(chances),
        strict=True,
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_the_guarantee_holds_against_brute_force(seed):
    mrf, scores = max_sat(seed)
    solution = pj.map_state(mrf)
    value, score, bound = pj.round_state(mrf, solution.value)
    assert value.dtype == bool and score == pytest.approx(score_of(value, scores), rel=1e-5)
    assert bound == pytest.approx(float(mrf.weights.sum() - solution.energy), rel=1e-3)
    assert (1 - 1 / np.e) * bound <= 0.75 * bound <= score and scores.max() <= bound * (1 + 1e-6)
    assert score >= pj.expected_score(mrf, solution.value) * (1 - 1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_the_guarantee_and_the_bound_survive_squares_and_a_poor_state(seed):
    mrf, scores = max_sat(seed, squared=True)
    _, score, bound = pj.round_state(mrf, STATES[scores.argmin()])
    assert 2 / 3 * scores.max() <= score and scores.max() <= bound * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_one_of_many_constraints_and_evidence_hold(seed):
    groups = np.array([np.isin(range(SIZE), group) for group in ([0, 1, 2], [3, 4], [5, 6, 7], [7, 8], [9])])
    mrf, scores = max_sat(seed, equalities=(groups[:2], [1, 1]), inequalities=(groups[2:], [1, 1, 0.5]))
    sums = STATES @ groups.T
    is_allowed = (sums[:, :2] == 1).all(1) & (sums[:, 2:] <= [1, 1, 0]).all(1)
    evidence = np.full(SIZE, np.nan)
    for held in {}, {0: 0, 4: 1, 8: 1}:
        evidence[list(held)] = list(held.values())
        is_allowed &= (STATES[:, list(held)] == list(held.values())).all(1)
        value, score, bound = pj.round_state(mrf, evidence=evidence)
        assert score_of(value, is_allowed) and score == pytest.approx(score_of(value, scores), rel=1e-5)
        assert 0.9 * scores[is_allowed].max() <= score and scores[is_allowed].max() <= bound * (1 + 1e-6)


def test_a_matching_with_soft_observations_is_the_best_one():
    alike = np.array([[0.9, 0.8, 0.1], [0.85, 0.2, 0.1], [0.1, 0.7, 0.3]])
    pairs = list(product(range(3), repeat=2))
    grounding = pj.Program("1: Alike(A, B) -> Same(A, B) ^2\nSame(A, +B) <= 1 .\nSame(+A, B) <= 1 .").ground(
        observations={"Alike": [(*pair, alike[pair]) for pair in pairs]}, targets={"Same": pairs}
    )
    rounded = pj.round_state(grounding.mrf, pj.map_state(grounding.mrf))
    assert grounding.tables(rounded.value)["Same"]["value"].tolist() == [0, 1, 0, 1, 0, 0, 0, 0, 1]
    assert rounded.score == pytest.approx(9 - (alike**2).sum() + 0.8**2 + 0.85**2 + 0.3**2)


@pytest.mark.slow
def test_traced_and_batched_models_round_alike(precision):
    models = [max_sat(seed)[0] for seed in range(2)]
    values = [pj.map_state(mrf).value for mrf in models]
    expected = [pj.round_state(mrf, value).score for mrf, value in zip(models, values, strict=True)]
    assert jax.jit(pj.round_state)(models[0], values[0]).score == pytest.approx(float(expected[0]))
    batch = pj.stack(models)
    np.testing.assert_allclose(pj.round_state(batch, batch.pad(values)).score, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("P(X) -> Q(X) .", r"cannot honour the hard rule P\('a'\) - Q\('a'\) <= 0"),
        ("P(X) = Q(X) .", "cannot honour the hard rule"),
        ("P(+X) <= 2 .", "cannot honour the hard rule"),
        ("P(+X) = 0.5 .", "cannot honour the hard rule"),
        ("P(+X) = 1 .\nP(X) + Q(X) = 1 .", "shares a target"),
        ("1: P(+X) <= 1", r"1.0: P\(\+X\) <= 1.* is not a clause"),
    ],
)
def test_other_rules_are_refused(rule, message):
    grounding = pj.Program(f"1: P(X) -> !Q(X)\n{rule}").ground(targets={"P": list("abc"), "Q": list("abc")})
    with pytest.raises(pj.InputError, match=message):
        pj.round_state(grounding.mrf, np.zeros(6))
