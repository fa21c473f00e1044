"""The evaluators against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics

import pgmjax as pj


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    predicted = np.clip(0.3 * truth + rng.random(200) * 0.7, 0, 1).round(1)  # with ties
    grounding = pj.Program("1: !P(X)").ground(
        targets={"P": range(200)}, truth={"P": list(enumerate(truth * 1))[::-1]}
    )

    def area(labels, scores):
        precision, recall, _ = metrics.precision_recall_curve(labels, scores)
        return metrics.auc(recall, precision)

    claimed = predicted >= 0.5
    assert grounding.evaluate(predicted)["P"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, claimed),
            "f1": metrics.f1_score(truth, claimed),
            "precision": metrics.precision_score(truth, claimed),
            "recall": metrics.recall_score(truth, claimed),
            "negative_precision": metrics.precision_score(~truth, ~claimed),
            "negative_recall": metrics.recall_score(~truth, ~claimed),
            "mae": metrics.mean_absolute_error(truth, predicted),
            "mse": metrics.mean_squared_error(truth, predicted),
            "rmse": metrics.root_mean_squared_error(truth, predicted),
            "auroc": metrics.roc_auc_score(truth, predicted),
            "auprc": area(truth, predicted),
            "negative_auprc": area(~truth, -predicted),
        }
    )
    assert grounding.evaluate(np.zeros(200))["P"]["auroc"] == 0.5


def test_categories_ties_and_unlisted_truth():
    grounding = pj.Program("Kind(X, +K) = 1 .").ground(
        observations={"Kind": [("seen", "u", 1)]},
        targets={"Kind": [(x, k) for x in ("hit", "miss", "tie", "unlabelled") for k in "uv"]},
        truth={"Kind": [(x, "u") for x in ("hit", "miss", "tie", "seen", "absent")]},
    )
    state = [0.6, 0.4, 0.3, 0.7, 0.5, 0.5, 1.0, 0.0]

    def score(kind, name, **options):
        return grounding.evaluate(state, {"kind": [pj.Evaluator(kind, **options)]})["KIND"][name]

    assert grounding.evaluate(state)["KIND"]["accuracy"] == 1.5 / 5
    assert grounding.evaluate(state)["KIND"]["discrete_accuracy"] == 2 / 3
    assert score("categorical", "accuracy", include_observed=True) == 2.5 / 5
    assert score("continuous", "mae") == pytest.approx(1.6 / 3)
    assert score("continuous", "mae", include_observed=True) == pytest.approx(1.6 / 4)
    assert score("ContinuousEvaluator", "mae", close_truth=True) == pytest.approx(4.2 / 8)
