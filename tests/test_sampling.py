"""Draws from the hinge-loss density, against quadrature and against weighted uniform draws."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import eye_array

import pgmjax as pj
from benchmarks import datasets
from tests.public import public

pytestmark = pytest.mark.optimised

KEY, COUNT = jax.random.key(0), 20_000
MATRIX = np.array([[-1, 0, 0], [0, -1, 1], [1, 1, -1], [0, 0, -1]])
OFFSETS, WEIGHTS, SQUARED = np.array([0.9, 0.2, -0.6, 0.5]), np.array([3, 5, 4, 2]), np.array([1, 0, 1, 0])


def model(**hard):
    return pj.HingeMRF.from_arrays(MATRIX, OFFSETS, WEIGHTS, squared=SQUARED, **hard)


def midpoints(dimensions):
    steps = {1: 10_000, 2: 701, 3: 101}[dimensions]
    # Each axis has its own number of steps, so that no diagonal constraint passes through the points.
    axes = [(np.arange(steps + 2 * axis) + 0.5) / (steps + 2 * axis) for axis in range(dimensions)]
    return [axis.ravel() for axis in np.meshgrid(*axes)]


def assert_moments(chains, points, weights):
    """Within five standard errors."""
    weights = weights / weights.sum()
    mean = weights @ points
    variance, fourth = (weights @ (points - mean) ** power for power in (2, 4))
    size = np.minimum(chains.effective_size, len(chains.flat))
    assert chains.r_hat.max() < 1.02 and size.min() > len(chains.flat) / 4
    assert (abs(chains.mean - mean) <= 5 * np.sqrt(variance / size) + 1e-6).all()
    assert (abs(chains.variance - variance) <= 5 * np.sqrt(abs(fourth - variance**2) / size) + 1e-9).all()


CASES = {
    "box": ({}, None, 3, lambda a, b, c: (a, b, c)),
    "sum at most 1": ({"inequalities": ([[1, 1, 1]], [1])}, None, 3, lambda a, b, c: (a, b, c)),
    "chain of implications": (
        {"inequalities": ([[1, -1, 0], [0, 1, -1]], [0, 0])}, None, 3, lambda a, b, c: (a, b, c)
    ),
    "simplex": ({"equalities": ([[1, 1, 1]], [1])}, None, 2, lambda a, b: (a, b, 1 - a - b)),
    "uneven equality": (
        {"equalities": ([[2, -1, 0.5]], [0.3])}, None, 2, lambda b, c: ((0.3 + b - c / 2) / 2, b, c)
    ),
    "tie in a sum": ({"equalities": ([[1, -1, 0], [1, 1, 1]], [0, 1])}, None, 1, lambda a: (a, a, 1 - 2 * a)),
    "overlapping and redundant equalities": (
        {"equalities": ([[1, 1, 0], [0, 1, 1], [1, 2, 1]], [0.7, 1.1, 1.8])},
        None, 1, lambda b: (0.7 - b, b, 1.1 - b),
    ),
    "inequalities that make an equality": (
        {"inequalities": ([[1, -1, 0], [-1, 1, 0]], [0, 0])}, None, 2, lambda a, c: (a, a, c)
    ),
    "an inequality that an equality implies, but for rounding": (
        {"equalities": ([[1, 2, 3]], [3]), "inequalities": ([[0.1, 0.2, 0.3]], [0.3])},
        None, 2, lambda a, b: (a, b, 1 - (a + 2 * b) / 3),
    ),
    "a sum that leaves no room": ({"inequalities": ([[1, 1, 0]], [0])}, None, 1, lambda c: (0 * c, 0 * c, c)),
    "evidence in a simplex": (
        {"equalities": ([[1, 1, 1]], [1])}, [np.nan, 0.25, np.nan], 1, lambda a: (a, 0 * a + 0.25, 0.75 - a)
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_moments_match_quadrature(name):
    hard, evidence, dimensions, embed = CASES[name]
    mrf, points = model(**hard), np.stack(embed(*midpoints(dimensions)), 1)
    is_inside = ((points >= 0) & (points <= 1)).all(1)
    if "inequalities" in hard:
        rows, bounds = hard["inequalities"]
        is_inside &= (points @ np.transpose(rows) <= np.add(bounds, 1e-12)).all(1)
    energy = np.maximum(points @ MATRIX.T + OFFSETS, 0) ** (1 + SQUARED) @ WEIGHTS
    chains = mrf.gibbs(KEY, COUNT, evidence)
    assert_moments(chains, points, is_inside * np.exp(-energy))
    assert mrf.violation(chains.flat).max() < 1e-5 and 0 <= chains.draws.min() <= chains.draws.max() <= 1


def test_a_long_sum_is_a_dirichlet():
    mrf = pj.HingeMRF.from_arrays(eye_array(1, 30), [0], [20], equalities=(np.ones((1, 30)), [1]))
    points = np.random.default_rng(0).dirichlet(np.ones(30), 400_000)
    assert_moments(mrf.gibbs(KEY, 4000), points, np.exp(-20 * points[:, 0]))


def test_a_long_budget_reaches_its_spread():
    mrf = pj.HingeMRF.from_arrays(eye_array(1, 300), [0], [0], inequalities=(np.ones((1, 300)), [1]))
    assert mrf.gibbs(KEY, 1000).variance.mean() == pytest.approx(300 / 301**2 / 302, rel=0.02)


@pytest.mark.filterwarnings("ignore:.*in no ground rule")
@pytest.mark.parametrize("targets", [[], ["a"]])
def test_a_model_without_ground_rules(targets):
    mrf = pj.Program("1: A(X) -> B(X)").ground(observations={"A": []}, targets={"B": targets}).mrf
    chains = mrf.gibbs(KEY, 1000)
    np.testing.assert_allclose([chains.mean, chains.r_hat / 2], np.full((2, len(targets)), 0.5), atol=0.04)
    assert pj.round_state(mrf).value.tolist() == [False] * len(targets)


def test_doubly_stochastic_matrices():
    sums = np.vstack([np.kron(np.eye(3), np.ones(3)), np.kron(np.ones(3), np.eye(3))])
    mrf = pj.HingeMRF.from_arrays(-np.eye(9)[:2], [1, 1], [4, 1], equalities=(sums, np.ones(6)))
    points = np.zeros((2_000_000, 3, 3))
    points[:, :2, :2] = np.random.default_rng(0).random((len(points), 2, 2))
    points[:, 2] = 1 - points[:, :2].sum(1)
    points[:, :, 2] = 1 - points[:, :, :2].sum(2)
    points = points[(points >= 0).all((1, 2))].reshape(-1, 9)
    assert_moments(mrf.gibbs(KEY, 4000), points, np.exp(points[:, :2] @ [4, 1]))


def test_heavy_weights_are_tuned_to(precision):
    matrix, offsets = [[1, 0], [-1, 0], [0, 1]], [-0.3, 0.3, 0]
    mrf = pj.HingeMRF.from_arrays(matrix, offsets, [1e6, 1e4], rules=[0, 0, 1], squared=[True, False])
    chains = mrf.gibbs(KEY, COUNT)
    assert chains.draws.dtype == precision
    np.testing.assert_allclose(chains.mean, [0.3, 1e-4], rtol=0.05)
    np.testing.assert_allclose(chains.variance, [0.5e-6, 1e-8], rtol=0.1)


def test_a_stiff_tie_is_thinned_or_refused():
    mrf = pj.HingeMRF.from_arrays([[1, -1], [-1, 1]], [0, 0], [100.0], rules=[0, 0], squared=True)
    a, b = midpoints(2)
    chains = mrf.gibbs(KEY, 2000)
    assert chains.thinning > 20
    assert_moments(chains, np.stack([a, b], 1), np.exp(-100 * (a - b) ** 2))
    stiff = mrf.with_weights([1e8])
    assert stiff.gibbs(KEY, 2000, max_sweeps=2000, throw=False).status == pj.Status.out_of_steps
    with pytest.raises(pj.SolveError, match="did not come to agree"):
        stiff.gibbs(KEY, 2000, max_sweeps=2000)


def test_shapes_transforms_and_batches(precision):
    mrf = model(equalities=([[1, 1, 1]], [1]))
    draws = mrf.sample(KEY, (10, 100))
    assert draws.shape == (10, 100, 3) and mrf.sample(KEY).shape == (3,)
    np.testing.assert_array_equal(draws.reshape(-1, 3), mrf.sample(KEY, 1000))
    traced = jax.jit(lambda mrf, key: mrf.sample(key, (1000,)))(mrf, jax.random.key(1))
    np.testing.assert_allclose(traced.mean(0), draws.mean((0, 1)), atol=0.05)
    both = mrf.with_weights(np.stack([WEIGHTS, 0 * WEIGHTS])).sample(KEY, 1000)
    assert both.shape == (1000, 2, 3) and abs(np.corrcoef(both[:, :, 0].T)[0, 1]) < 0.15
    np.testing.assert_allclose(both.mean(0), [draws.mean((0, 1)), [1 / 3] * 3], atol=0.05)


@pytest.mark.slow
def test_stacks_and_inputs():
    def build(size):
        rows = np.hstack([-np.eye(size), np.ones((size, 1))])
        return pj.HingeMRF.from_arrays(
            rows, 0, [0.0], rules=[0] * size, inequalities=(-rows, 0), inputs={"Most": [0.2 * size]}
        )

    draws = pj.stack([build(2), build(3)]).sample(KEY, 2000)
    np.testing.assert_allclose(draws[:, 0, :2].mean(0), 0.2, atol=0.02)
    np.testing.assert_allclose(draws[:, 1, :3].mean(0), 0.3, atol=0.02)


def test_draws_give_the_gradient_of_the_log_normaliser():
    mrf = pj.HingeMRF.from_arrays([[1]], [0], [2.0])

    def mean_energy(weights):
        model = mrf.with_weights(weights)
        return model.energy(model.sample(KEY, COUNT)).mean()

    assert jax.grad(mean_energy)(jnp.array([2.0]))[0] == pytest.approx(1 / 2 - 1 / np.expm1(2), abs=0.01)


def test_bad_input_is_named():
    grounding = pj.Program("P(+X) = 1 .\nP(X) >= 0.6 .").ground(targets={"P": ["a", "b"]})
    with pytest.raises(pj.SolveError, match=r"(?s)infeasible.*P\('a'\) \+ P\('b'\) = 1"):
        grounding.mrf.sample(KEY)
    assert grounding.mrf.gibbs(KEY, throw=False).status == pj.Status.infeasible
    with pytest.raises(pj.InputError, match="evidence must lie in"):
        model().sample(KEY, 10, [2, 0, 0])
    with pytest.raises(pj.InputError, match="number of chains"):
        model().gibbs(KEY, chains=1)
    with pytest.raises(eqx.EquinoxRuntimeError, match="weights must be finite"):
        eqx.filter_jit(lambda w: model().with_weights(w).sample(KEY))(-jnp.ones(4))


@pytest.mark.slow
def test_coras_marginals_converge(tmp_path):
    public("psl/cora")
    mrf = pj.Project.load(datasets.write("cora", tmp_path)).ground("infer").mrf
    chains = mrf.gibbs(KEY, 1000)
    assert chains.r_hat.max() < 1.05 and mrf.violation(chains.draws[:, -1]).max() < 1e-4
