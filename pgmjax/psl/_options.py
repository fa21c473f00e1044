"""PSL's options: those that we honour, those that we refuse, and the rest, which cannot change the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._errors import InputError, warn
from ._evaluators import Evaluator
from ._rules import Rule
from ._schema import INTEGER, REAL, convert

_RELAXING_METHODS = ("SGDInference", "SGDStreamingInference")
_OTHER_METHODS = ("ADMMInference", "MPEInference", "DualBCDInference", "DistributedDualBCDInference")


def as_flag(text: str, subject: str) -> bool:
    # PSL reads 1 as false, so that spelling is ambiguous.
    if text.lower() not in ("true", "yes", "on", "false", "no", "off", "0"):
        raise InputError(f"{subject} must be true or false; found {text!r}")
    return text.lower() in ("true", "yes", "on")


class Options:
    """Remembers which options were consulted, so that the others can be listed as unused."""

    def __init__(self, values: Mapping[str, object], consulted: set[str] | None = None):
        self.values = {name: str(value) for name, value in values.items() if value is not None}
        self.consulted = set() if consulted is None else consulted

    def __or__(self, overrides: Mapping[str, object]) -> "Options":
        return Options({**self.values, **overrides}, self.consulted)

    def text(self, name: str) -> str | None:
        self.consulted.add(name)
        return self.values.get(name)

    def flag(self, name: str, default: bool = False) -> bool:
        return as_flag(self.text(name) or str(default), f"the option {name}")

    def number(self, name: str, default: float) -> float:
        text = self.text(name) or str(default)
        if (value := convert(text, REAL)) is None:
            raise InputError(f"the option {name} must be a number; found {text!r}")
        return float(value)

    def evaluator(self, name: str) -> Evaluator:
        evaluator = Evaluator(
            name, close_truth=self.flag("eval.closetruth"), include_observed=self.flag("eval.includeobs")
        )
        if evaluator.kind in ("discrete", "auc"):
            return replace(evaluator, threshold=self.number(f"{evaluator.kind}evaluator.threshold", 0.5))
        if evaluator.kind == "categorical":
            text = self.text("categoricalevaluator.categoryindexes") or "-1"
            if any(convert(index, INTEGER) is None for index in text.split(":")):
                raise InputError(
                    f"the option categoricalevaluator.categoryindexes must be like '1' or '0:2'; "
                    f"found {text!r}"
                )
            return replace(evaluator, categories=tuple(map(int, text.split(":"))))
        return evaluator

    def rules_to_solve(self, rules: Sequence[Rule]) -> Sequence[Rule]:
        """The rules as these options would have PSL solve them."""
        method = (self.text("runtime.inference.method") or "ADMMInference").rpartition(".")[2]
        if method not in _RELAXING_METHODS + _OTHER_METHODS:
            known = ", ".join(_OTHER_METHODS + _RELAXING_METHODS)
            raise InputError(f"the inference method {method} is not supported; expected one of {known}")
        if self.flag("inference.skip"):
            raise InputError("the option inference.skip is not supported: pgmjax returns only solved states")
        if "BCD" in method and self.number("duallcqp.regularizationparameter", 0):
            raise InputError(
                "the option duallcqp.regularizationparameter is not supported: "
                "pgmjax solves the rules as written"
            )
        if "BCD" in method:
            warn(
                f"PSL's answer may differ: its {method} adds a regulariser to the rules, and pgmjax does not"
            )
        if not (self.flag("inference.relax") or method in _RELAXING_METHODS):
            return rules
        largest = max((rule.weight or 0 for rule in rules), default=0)
        unit = largest if self.flag("inference.normalize", True) and largest else 1.0
        weight = max(unit, self.number("inference.relax.multiplier", 100) * largest)
        squared = self.flag("inference.relax.squared", True)
        return [
            replace(rule, weight=weight, squared=squared) if rule.weight is None else rule for rule in rules
        ]
