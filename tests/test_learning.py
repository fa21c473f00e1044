"""The losses, `partition` and `fit`."""

import json
import os
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgmjax as pj
from benchmarks import datasets

from .reference import TOPICS, random_arrays, topics

LOSS_NAMES = ["cross_entropy", "energy", "perceptron", "pseudo_likelihood", "squared_error"]
LOSSES = [getattr(pj.losses, name) for name in LOSS_NAMES]


def pull(weights=(1.0, 1.0), squared=True):
    """Ten atoms, each drawn towards 1 by the first rule and towards 0 by the second."""
    matrix, offsets = np.r_[-np.eye(10), np.eye(10)], np.repeat([1, 0], 10)
    return pj.HingeMRF.from_arrays(matrix, offsets, weights, rules=np.repeat([0, 1], 10), squared=squared)


def test_losses_match_their_definitions():
    problem = random_arrays(0, squared_share=1)
    mrf, best, truth = problem.mrf(), problem.optimum().clip(0, 1), np.full(12, np.nan)
    known = [2, 5, 7, 8]
    truth[known] = random_arrays(0, squared_share=1, priors=False).optimum()[known].clip(0, 1)
    rows, bounds = problem.equalities
    problem.equalities = np.r_[rows, np.eye(12)[known]], np.r_[bounds, truth[known]]
    of_truth, p = problem.energy(problem.optimum()), 1e-4 + best * (1 - 2e-4)
    for loss, expected in {
        pj.losses.squared_error: np.nanmean((best - truth) ** 2),
        pj.losses.cross_entropy: -np.nanmean(truth * np.log(p) + (1 - truth) * np.log(1 - p)),
        pj.losses.energy: of_truth,
        pj.losses.perceptron: of_truth - problem.energy(best),
    }.items():
        assert loss(mrf, truth, solver=pj.ADMM(tolerance=1e-8)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("scale", [1, 1000])
def test_pseudo_likelihood_matches_a_fine_grid(scale):
    problem = random_arrays(1)
    problem.weights *= scale
    problem.equalities = np.zeros((0, 12)), np.zeros(0)
    truth = np.mean([random_arrays(1, priors=priors).optimum() for priors in (True, False)], 0).clip(0, 1)
    (rows, bounds), surprises = problem.inequalities, []
    bounds += 0.05
    for atom, axis in enumerate(np.eye(12)):
        with np.errstate(divide="ignore"):
            edges = truth[atom] + (bounds - rows @ truth) / rows[:, atom]
        ends = edges[rows[:, atom] < 0].max(initial=0), edges[rows[:, atom] > 0].min(initial=1)

        for _ in range(2):  # the second grid covers only the peak
            grid = np.linspace(*ends, 20_001)
            distance = np.maximum(
                problem.offsets + (truth + np.outer(grid - truth[atom], axis)) @ problem.matrix.T, 0
            )
            energies = np.where(problem.squared, distance**2, distance) @ problem.weights
            ends = grid[energies < energies.min() + 40][[0, -1]]
        mass = np.trapezoid(np.exp(energies.min() - energies), grid)
        surprises.append(problem.energy(truth) - energies.min() + np.log(mass))
    assert pj.losses.pseudo_likelihood(problem.mrf(), truth) == pytest.approx(np.mean(surprises), abs=5e-3)


@pytest.mark.parametrize("loss", LOSSES, ids=LOSS_NAMES)
@pytest.mark.slow
def test_each_loss_has_its_own_gradient_with_latent_targets(loss):
    with jax.enable_x64(True):
        grounding, rng = topics(0), np.random.default_rng(0)
        mrf, truth = grounding.mrf, np.where(np.arange(36) < 21, grounding.truth, np.nan)

        @jax.jit
        @jax.value_and_grad
        def evaluate(point):
            model = mrf.with_weights(point[:3]).with_inputs({"Classifier": point[3:]})
            return loss(model, truth, solver=pj.ADMM(tolerance=1e-11))

        point, direction = np.r_[mrf.weights, mrf.inputs["Classifier"]], rng.normal(size=39)
        difference = (evaluate(point + 1e-6 * direction)[0] - evaluate(point - 1e-6 * direction)[0]) / 2e-6
        assert evaluate(point)[1] @ direction == pytest.approx(float(difference), rel=1e-4)


def test_any_update_leaves_a_valid_model_and_the_data_alone():
    mrf = topics(0).mrf.with_weights([2, 0, 0.1])
    params, rest = pj.partition(mrf)
    assert eqx.tree_equal(pj.combine(params, rest), mrf)
    for step in -1e30, -1, 1, 1e30:
        moved = pj.combine(jax.tree.map(lambda x, step=step: x + step, params), rest)
        assert np.isfinite(moved.weights).all() and (moved.weights > 0).all()
        assert eqx.tree_equal(moved.with_weights(mrf.weights), mrf)
    for choice in [0, 2], [True, False, True]:
        params, rest = pj.partition(mrf.with_weights([1, 1, 1]), learn={"weights": choice})
        moved = pj.combine(jax.tree.map(lambda x: x + 1, params), rest)
        np.testing.assert_allclose(moved.weights, [np.e, 1, np.e], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "optimizer"),
    [
        (None, None),
        (None, optax.adamw(0.1)),
        (None, optax.lbfgs()),
        (pj.losses.cross_entropy, None),
        (pj.losses.perceptron, None),
    ],
    ids=["default", "adamw", "lbfgs", "cross_entropy", "perceptron"],
)
def test_fit_finds_the_ratio_of_weights(loss, optimizer):
    truth = np.r_[np.full(8, 0.75), np.nan, np.nan]
    result = pj.fit(
        pull(), truth, loss=loss, optimizer=optimizer, regularization=0, tolerance=1e-6, patience=20
    )
    assert result.status == pj.Status.converged and result.losses.min() < result.losses[0]
    assert result.model.weights[0] / result.model.weights[1] == pytest.approx(3, rel=0.02)
    assert eqx.tree_equal(result.model.with_weights([1, 1]), pull())


def test_a_slow_optimiser_that_waits_is_not_taken_for_converged():
    optimizer = optax.MultiSteps(optax.adam(1e-5), 8).gradient_transformation()
    result = pj.fit(pull(), np.full(10, 0.75), optimizer=optimizer, max_steps=100)
    assert result.status == pj.Status.out_of_steps and result.losses[-1] < result.losses[0]


def test_a_run_without_any_gain_warns():
    with pytest.warns(pj.ProgramWarning, match="no step improved"):
        pj.fit(pull(), np.zeros(10), loss=lambda mrf, _: 0 * mrf.weights.sum())


@pytest.mark.slow
def test_padding_and_masked_truth_are_latent_and_a_failure_is_nan():
    small, large = topics(0, 5), topics(1, 8)
    batch, loss = pj.stack([small.mrf, large.mrf]), pj.losses.squared_error
    expected = (5 * loss(small.mrf, small.truth) + 8 * loss(large.mrf, large.truth)) / 13
    assert loss(batch, np.stack([np.pad(small.truth, (0, 9)), large.truth])) == pytest.approx(
        float(expected), rel=1e-3
    )
    assert loss(pull(), np.ma.masked_equal([0] * 5 + [1] * 5, 1)) == pytest.approx(0.25)
    assert np.isnan(pj.losses.energy(small.mrf, np.ones(15), throw=False))


def test_a_weight_of_0_is_learned_and_the_default_regulariser_yields_to_the_labels():
    result = pj.fit(pull([0, 1]), np.full(10, 0.3), regularization=0)
    np.testing.assert_allclose(pj.map_state(result.model).value, 0.3, atol=0.03)
    few, many = (pj.fit(pull(), np.where(np.arange(10) < n, 0.75, np.nan)).model.weights for n in (1, 10))
    assert 1 < few[0] / few[1] < many[0] / many[1] < 3


@pytest.mark.parametrize(
    "loss", [None, pj.losses.energy, pj.losses.pseudo_likelihood], ids=["default", "energy", "pseudo"]
)
@pytest.mark.slow
def test_linear_hinges_train(loss):
    result = pj.fit(pull([1, 1.2], squared=False), np.full(10, 0.95), loss=loss)
    np.testing.assert_allclose(pj.map_state(result.model).value, 1, atol=1e-3)


@pytest.mark.slow
def test_weights_learned_on_a_stack_apply_to_another_graph():
    rules = TOPICS.replace("1: Cites", "0.05: Cites")
    graphs = [topics(seed, 10 + 2 * seed, 60, rules) for seed in range(5)]
    result = pj.fit(pj.stack([graph.mrf for graph in graphs]), [graph.truth for graph in graphs])
    other = topics(9, 20, 80, rules)
    before, after = (
        pj.losses.squared_error(other.mrf.with_weights(w), other.truth)
        for w in (other.mrf.weights, result.model.weights[0])
    )
    assert after < 0.95 * before


@pytest.mark.slow
def test_a_network_and_the_weights_train_together_in_one_compilation():
    grounding, traces = topics(0), []
    features = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)

    def loss(model, data, solve):
        traces.append(None)
        (network, mrf), (features, truth) = model, data
        scores = jax.nn.softmax(jax.vmap(network)(features)).ravel()
        return pj.losses.squared_error(mrf.with_inputs({"Classifier": scores}), truth, solve=solve)

    model = eqx.nn.MLP(4, 3, 32, 1, key=jax.random.key(0)), grounding.mrf
    result = pj.fit(model, (features, grounding.truth), loss=loss, max_steps=150)
    assert result.losses[-1] < 0.3 * result.losses[0] and result.status == pj.Status.out_of_steps
    assert (result.model[1].weights != grounding.mrf.weights).all()
    assert len(traces) == 2  # for the solutions' shapes, and for the step


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": np.full(10, 1.5)}, r"truth must lie in \[0, 1\] or be NaN; found 1.5"),
        ({"data": np.zeros(9)}, "expected 10 value"),
        ({"data": np.full(10, np.nan)}, "nothing to learn from"),
        ({"learn": {"weights": False}}, "nothing to learn"),
        ({"learn": {"inputs": True}}, "only its weights"),
        ({"learn": {"weights": [2]}}, "positions among 2"),
        ({"loss": "perceptron"}, "needs a function"),
        ({"loss": lambda model, truth: model.weights}, "one number"),
        ({"model": topics(0)}, "such as `grounding.mrf`"),
        ({"data": {"Topic": [0.5]}}, "the truth: expected an array of numbers"),
        ({"optimizer": optax.adam}, "expected an optimiser"),
        ({"max_steps": 0}, "must be positive"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(pj.InputError, match=message):
        pj.fit(**{"model": pull(), "data": np.zeros(10)} | changes)


def test_traced_truth_is_checked():
    loss = eqx.filter_jit(pj.losses.squared_error)
    for truth, message in (
        (jnp.full(10, 2.0), "must lie in"),
        (jnp.full(10, jnp.nan), "nothing to learn from"),
    ):
        with pytest.raises(eqx.EquinoxRuntimeError, match=message):
            loss(pull(), truth)


@pytest.mark.slow
def test_a_failure_in_training_is_an_error():
    grounding = topics(0)
    for loss, truth, message in [
        (partial(pj.losses.squared_error, solver=pj.ADMM(max_steps=2)), grounding.truth, "ran out of steps"),
        (pj.losses.energy, np.ones(36), r"(?s)step 1: .*infeasible.*Topic\("),
        (lambda mrf, _: jnp.log(-mrf.weights[0]), grounding.truth, "the loss is nan"),
        (
            lambda mrf, y: pj.map_state(mrf, evidence=y).energy,
            np.ones(36),
            "step 1: the problem is infeasible.*hold$",
        ),
    ]:
        with pytest.raises(pj.SolveError, match=message):
            pj.fit(grounding.mrf, truth, loss=loss)


@pytest.mark.skipif("PGMJAX_DATA" not in os.environ, reason="PGMJAX_DATA does not name the public data")
@pytest.mark.parametrize(
    ("name", "metric", "least"), [("epinions", "auroc", 0.81), ("citeseer", "accuracy", 0.675)]
)
@pytest.mark.optimised
@pytest.mark.slow
def test_public_data(name, metric, least, command, tmp_path):
    config, report = datasets.write(name, tmp_path), tmp_path / "report.json"
    assert command("psl", "-c", config, "-o", tmp_path, "--report", report)[0] == 0
    [metrics] = json.loads(report.read_text())["metrics"].values()
    assert metrics[metric] >= least
