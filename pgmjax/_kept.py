"""A small cache of plans."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

Plan = TypeVar("Plan")

MOST_KEPT = 16


class Kept:
    """Called with a key and a way to make its plan. The oldest plans give way to new ones."""

    def __init__(self):
        self._plans: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, make: Callable[[], Plan]) -> Plan:
        if (plan := self._plans.get(key, self)) is self:
            if len(self._plans) >= MOST_KEPT:
                self._plans.pop(next(iter(self._plans)), None)
            plan = self._plans[key] = make()
        return cast(Plan, plan)

    def forget(self, key: Hashable) -> None:
        self._plans.pop(key, None)
