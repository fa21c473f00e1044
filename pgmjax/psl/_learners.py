"""PSL's weight learners, as the nearest of our losses."""

from collections.abc import Iterable
from typing import NamedTuple

from .._errors import InputError
from ._options import Options

_LOSSES = {
    "squared_error": (
        "SquaredError",
        # These search for the best score of the MAP state, which is what this loss descends to.
        *("GridSearch", "RandomGridSearch", "GuidedRandomGridSearch", "ContinuousRandomGridSearch"),
        *("Hyperband", "GaussianProcessPrior"),
    ),
    "cross_entropy": ("BinaryCrossEntropy",),
    "perceptron": ("StructuredPerceptron", "MaxLikelihoodMPE", "HardEM", "PairedDualLearner"),
    "energy": ("Energy",),
    "pseudo_likelihood": ("MaxPiecewisePseudoLikelihood", "MaxPseudoLikelihood"),
}
_OPTION_FAMILIES = (
    *(learner.lower() for learners in _LOSSES.values() for learner in learners),
    *("gradientdescent", "minimizer", "search", "gpp", "gppker", "votedperceptron", "em", "weightlearning"),
)


class Learner(NamedTuple):
    loss: str  # a name in `pgmjax.losses`
    psl_name: str | None

    def __str__(self) -> str:
        return f"the {self.loss} loss" + (f", the nearest to PSL's {self.psl_name}" if self.psl_name else "")


def choose_learner(options: Options) -> Learner:
    name = (options.text("runtime.learn.method") or "squared_error").rpartition(".")[2]
    for loss, learners in _LOSSES.items():
        if name == loss or name in learners:
            return Learner(loss, None if name == loss else name)
    psl_names = ", ".join(learner for learners in _LOSSES.values() for learner in learners)
    raise InputError(
        f"unknown learner {name!r}; expected one of {', '.join(_LOSSES)}, or of PSL's {psl_names}"
    )


def learner_options(names: Iterable[str]) -> list[str]:
    return [
        name for name in names if name.partition(".")[0] in _OPTION_FAMILIES or name == "runtime.validation"
    ]
