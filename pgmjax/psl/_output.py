"""Results as the text that PSL writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from .._errors import InputError, warn
from ._database import atom_text
from ._explanation import Reason
from ._grounding import Grounding, Score
from ._names import Targets
from ._spelling import Spelled
from ._summary import RuleTotals

State = Float[np.ndarray, " targets"]

_TITLES = {
    "discrete": "DiscreteEvaluator",
    "continuous": "ContinuousEvaluator",
    "categorical": "CategoricalEvaluator",
    "auc": "AUCEvaluator",
}
_LABELS = {
    "accuracy": "Accuracy",
    "precision": "Positive Class Precision",
    "recall": "Positive Class Recall",
    "negative_precision": "Negative Class Precision",
    "negative_recall": "Negative Class Recall",
    "auprc": "Positive Class AUPRC",
    "negative_auprc": "Negative Class AUPRC",
}


def predicate_files(grounding: Grounding, state: State, folder: Path) -> dict[Path, str]:
    """`UPPERNAME.txt` for each predicate with targets: the arguments as they were read, then the value."""
    files = {}
    for targets in grounding.targets:
        columns = [map(str, column.tolist()) for column in targets.arguments]
        text = "".join(
            map("\t".join, zip(*columns, (f"{value}\n" for value in _values(targets, state)), strict=True))
        )
        if sum(map(text.count, "\t\n\r")) != len(targets.given) * (len(columns) + 1):
            raise InputError(
                f"a constant of {targets.name} holds a tab or a line break, which its file cannot; "
                "leave out --output to print the atoms instead"
            )
        files[folder / f"{targets.name.upper()}.txt"] = text
    return files


def atom_lines(grounding: Grounding, state: State) -> Iterator[str]:
    for targets in grounding.targets:
        for *arguments, value in zip(*targets.arguments, _values(targets, state), strict=True):
            yield f"{atom_text(targets.name.upper(), arguments)} = {value}\n"


def _values(targets: Targets, state: State) -> Iterator[str]:
    return map(
        repr, (state[targets.span].astype(float).round(7 if state.itemsize < 8 else 15) + 0.0).tolist()
    )


def evaluation_lines(scores: Sequence[Score], state: State) -> Iterator[str]:
    for targets, evaluator, metrics in scores:
        if evaluator.depends_on_ties(targets.judged, state):
            warn(f"PSL's AUC for {targets.name} may differ: it ranks tied atoms by their arguments")
        prefix = "Categorical " * (evaluator.kind == "categorical")
        results = ", ".join(
            f"{prefix}{_LABELS.get(name, name.upper())}: {x:.6f}" for name, x in metrics.items()
        )
        title = _TITLES[evaluator.kind]
        yield f"Evaluator: {title}, Predicate: {targets.name.upper()}, Results -- {results}\n"


def ground_rule_lines(grounding: Grounding, state: State | None = None) -> Iterator[str]:
    """A table of the ground rules; with a state, also of how well each is satisfied."""
    yield "Weight\tSquared?\tRule" + "\tSatisfaction" * (state is not None) + "\n"
    with grounding.names.listed.open() as database:
        for rule in grounding.names.rules:
            spelled = Spelled(database, rule)
            start, texts = (
                f"{'.' if rule.weight is None else rule.weight}\t{str(rule.squared).lower()}",
                spelled.as_psl(),
            )
            if state is None:
                yield from (f"{start}\t{text}\n" for text in texts)
            else:
                distances = spelled.distances(grounding.names.with_input_values(state))
                satisfactions = (1 - distances ** (1 + rule.squared)).tolist()
                yield from (
                    f"{start}\t{text}\t{x:.7g}\n" for text, x in zip(texts, satisfactions, strict=True)
                )


def summary_lines(totals: Sequence[RuleTotals]) -> Iterator[str]:
    yield f"{'Ground rules':>12}  {'Energy':>11}  {'Unsatisfied':>11}  Rule\n"
    for row in totals:
        yield f"{row.ground_rules:>12,}  {row.energy:>11.6g}  {row.unsatisfied:>11.1%}  {row.rule}\n"


def explanation_lines(atom: str, value: float, reasons: Sequence[Reason]) -> Iterator[str]:
    yield f"{atom} = {value:.4g}{'' if reasons else ', and no ground rule holds it there'}\n"
    for reason in reasons:
        yield f"  {reason.force:>+10.4g}  {reason.ground_rule}\n"
        yield f"{'':16}{', '.join(f'{name} = {x:.4g}' for name, x in reason.values.items())}\n"
