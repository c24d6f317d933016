"""What is wrong with a dataset, collected so that it can be reported all at once."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# Words that differ between two reports of one cause: numbers, paths and quoted values.
_PARTICULARS = re.compile(r"'[^']*'|\S*[\d/\\]\S*|\S+\.\w+")
_EXAMPLES = 3


@dataclass(frozen=True, slots=True)
class Problem:
    """An error stops training. A warning says what was repaired, assumed or left out.

    Attributes:
        files: every file concerned, where the message names only a few of them.
    """

    file: str
    message: str
    severity: Literal["error", "warning"] = "error"
    files: tuple[str, ...] = ()


def describe(problems: Iterable[Problem]) -> str:
    """One line for each problem, errors first. Of those that share a cause, a few are shown and the rest counted."""
    by_cause = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: problem.severity):
        cause = _PARTICULARS.sub("", problem.message)
        by_cause[problem.severity, cause].append(problem)
    lines = []
    for group in by_cause.values():
        for problem in group[:_EXAMPLES]:
            lines.append(f"{problem.severity}: {problem.file}: {problem.message}")
        if len(group) > _EXAMPLES:
            lines.append(f"  and {len(group) - _EXAMPLES} more with the same cause")
    return "\n".join(lines)
