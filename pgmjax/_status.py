"""How a solve or a query ended."""

from enum import IntEnum


class Status(IntEnum):
    """Only `converged` is an answer."""

    converged = 0
    out_of_steps = 1
    infeasible = 2
    ill_conditioned = 3
    invalid_input = 4
