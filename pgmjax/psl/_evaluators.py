"""PSL's four evaluators."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._errors import InputError

TIE = 1e-4
"""Categories whose values are this close share the prediction."""

Values = Float[np.ndarray, " atoms"]
Metrics = dict[str, float]


class Judged(NamedTuple):
    """A predicate's targets, then the other atoms that have a truth row."""

    arguments: Sequence[np.ndarray]
    target: Int[np.ndarray, " atoms"]  # negative if not a target
    observed: Values  # NaN if not observed
    truth: Values  # NaN without a truth row


@dataclass(frozen=True)
class Evaluator:
    """How to score a predicate against its truth.

    Attributes:
        kind: "discrete", "continuous", "categorical" or "auc"; PSL's class names work too.
        threshold: Where a value becomes positive, for "discrete" and "auc".
        categories: The arguments that name the category, for "categorical"; the rest name the entity.
        close_truth: Whether targets without a truth row count, with truth 0.
        include_observed: Whether observed atoms with a truth row count.
    """

    kind: str
    _: KW_ONLY
    threshold: float = 0.5
    categories: tuple[int, ...] = (-1,)
    close_truth: bool = False
    include_observed: bool = False

    def __post_init__(self) -> None:
        kind = self.kind.rpartition(".")[2].lower().removesuffix("evaluator").replace("ranking", "auc")
        if kind not in _METRICS:
            raise InputError(
                f"unknown evaluator {self.kind!r}; expected DiscreteEvaluator, ContinuousEvaluator, "
                "CategoricalEvaluator or AUCEvaluator"
            )
        object.__setattr__(self, "kind", kind)

    def entity_positions(self, arity: int) -> list[int]:
        if not all(-arity <= index < arity for index in self.categories):
            raise InputError(f"the category indexes {self.categories} do not fit {arity} argument(s)")
        return [i for i in range(arity) if i not in self.categories and i - arity not in self.categories]

    def depends_on_ties(self, judged: Judged, state: Float[np.ndarray, " targets"]) -> bool:
        """Whether a positive and a negative atom have one score, which PSL's AUC does not treat fairly."""
        if self.kind != "auc":
            return False
        predicted, truth = self._compared(judged, state)
        return bool(
            np.intersect1d(predicted[truth > self.threshold], predicted[truth <= self.threshold]).size
        )

    def _compared(self, judged: Judged, state: Float[np.ndarray, " targets"]) -> tuple[Values, Values]:
        """Predictions and truth, with NaN where an atom does not count."""
        is_target = judged.target >= 0
        predicted = judged.observed.copy() if self.include_observed else np.full(len(is_target), np.nan)
        predicted[is_target] = state[judged.target[is_target]]
        return predicted, np.nan_to_num(judged.truth) if self.close_truth else judged.truth

    def score(self, judged: Judged, state: Float[np.ndarray, " targets"]) -> Metrics:
        predicted, truth = self._compared(judged, state)
        if self.kind == "categorical":
            entities = [judged.arguments[i] for i in self.entity_positions(len(judged.arguments))]
            return _categorical(entities, predicted, truth)
        compared = ~np.isnan(predicted + truth)
        return _METRICS[self.kind](predicted[compared], truth[compared], self.threshold)


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _discrete(predicted: Values, truth: Values, threshold: float) -> Metrics:
    claimed, actual = predicted >= threshold, truth >= threshold
    hits, rejections = (claimed & actual).sum(), (~claimed & ~actual).sum()
    return {
        "accuracy": _ratio(hits + rejections, len(truth)),
        "f1": _ratio(2 * hits, claimed.sum() + actual.sum()),
        "precision": _ratio(hits, claimed.sum()),
        "recall": _ratio(hits, actual.sum()),
        "negative_precision": _ratio(rejections, (~claimed).sum()),
        "negative_recall": _ratio(rejections, (~actual).sum()),
    }


def _continuous(predicted: Values, truth: Values, _threshold: float) -> Metrics:
    error = predicted - truth
    mse = _ratio(np.square(error).sum(), len(error))
    return {"mae": _ratio(np.abs(error).sum(), len(error)), "mse": mse, "rmse": mse**0.5}


def _auc(predicted: Values, truth: Values, threshold: float) -> Metrics:
    auroc, auprc = _areas(predicted, truth > threshold)
    return {"auroc": auroc, "auprc": auprc, "negative_auprc": _areas(-predicted, truth <= threshold)[1]}


def _areas(score: Values, positive: Bool[np.ndarray, " atoms"]) -> tuple[float, float]:
    """Trapezoid areas under the ROC and precision-recall curves. Atoms with one score enter together."""
    if not positive.any():
        return 0.0, 0.0
    rank = np.unique(-score, return_inverse=True)[1]
    hits, misses = (np.r_[0, np.bincount(rank, kind).cumsum()] for kind in (positive, ~positive))
    recall, precision = hits / hits[-1], np.r_[1, hits[1:] / (hits + misses)[1:]]
    auroc = np.trapezoid(recall, misses / misses[-1]) if misses[-1] else 1.0
    return float(auroc), float(np.trapezoid(precision, recall))


def _categorical(entities: Sequence[np.ndarray], predicted: Values, truth: Values) -> Metrics:
    entity = np.zeros(len(truth), np.int64)
    for column in entities:
        entity = np.unique(
            entity * len(truth) + np.unique(column, return_inverse=True)[1], return_inverse=True
        )[1]
    best = np.full(len(truth), -np.inf)
    np.fmax.at(best, entity, predicted)
    leads = predicted >= best[entity] - TIE
    # PSL breaks ties at random; sharing the credit gives its mean, and the same figure each time.
    credit = leads / np.maximum(np.bincount(entity, leads)[entity], 1)
    actual = truth >= 1 - TIE
    return {"accuracy": _ratio(credit[actual].sum(), actual.sum())}


_METRICS: dict[str, Callable[..., Metrics]] = {
    "discrete": _discrete,
    "continuous": _continuous,
    "auc": _auc,
    "categorical": _categorical,
}
