"""The loop that links many batches to the target, for every method."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from .._design.design import Design
from .._matrix.threads import run

T = TypeVar("T")


def link(
    design: Design,
    solve: Callable[[int, np.ndarray], T],
    join: Callable[[int, T], None] = lambda batch, solution: None,
    *,
    again: Iterable[int] = (),
    n_jobs: int | None = 1,
) -> dict[int, T]:
    """Each source's solution, found round by round against a pool that starts as the target.

    ``solve(batch, reference)`` compares a source with the batches in the pool. Once a whole round is solved,
    ``join(batch, solution)`` adds each of its sources to the pool, so that their order does not matter. The sources in
    `again` are solved once more at the end, against all the others.
    """
    solutions: dict[int, T] = {}

    def solve_all(tasks: list[tuple[int, np.ndarray]]) -> None:
        found = run(lambda task: solve(*task), tasks, n_jobs, "Solving")
        solutions.update(zip((batch for batch, _ in tasks), found, strict=True))

    for batches in design.rounds:
        reference = np.array([0, *solutions])
        solve_all([(batch, reference) for batch in batches.tolist()])
        for batch in batches.tolist():
            join(batch, solutions[batch])
    solve_all([(batch, design.others(batch)) for batch in again])
    return solutions
