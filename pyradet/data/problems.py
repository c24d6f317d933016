"""What is wrong with a dataset, collected so that it can be reported all at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Literal


@dataclass(frozen=True, slots=True)
class Problem:
    """An error stops training. A warning says what was repaired or assumed."""

    file: str
    message: str
    severity: Literal["error", "warning"] = "error"


def describe(problems: Iterable[Problem], limit: int | None = None) -> str:
    """The problems grouped by file, with at most `limit` files, and `limit` lines for each."""
    ordered = sorted(problems, key=lambda problem: problem.file)
    groups = [list(group) for _, group in groupby(ordered, lambda problem: problem.file)]
    lines = []
    for group in groups[:limit]:
        lines += [group[0].file, *(f"  {problem.severity}: {problem.message}" for problem in group[:limit])]
        if limit and len(group) > limit:
            lines.append(f"  and {len(group) - limit} more")
    if limit and len(groups) > limit:
        lines.append(f"and {len(groups) - limit} more files")
    return "\n".join(lines)
