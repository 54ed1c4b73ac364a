"""Decides whether a run of tests conforms, and reports it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .checkout import COMMIT
from .outcomes import Outcome
from .subjects import Subject
from .suite import Suite

LINALG_TESTS = 80


class Verdict(NamedTuple):
    summary: str
    faults: list[str]


def judge_linalg(suite: Suite, subject: Subject) -> Verdict:
    """Require a pass from each linalg test: one that is skipped or missing is a fault too."""
    outcomes = suite.run(subject, "linalg").values()
    faults = [_line(outcome) for outcome in outcomes if not outcome.passed]
    summary = f"{len(outcomes) - len(faults)} of {LINALG_TESTS} passed"
    if len(outcomes) != LINALG_TESTS:
        faults.append(f"{len(outcomes)} linalg tests ran, but commit {COMMIT} has {LINALG_TESTS}")
    return Verdict(summary, faults)


def judge_rest(suite: Suite, subject: Subject) -> Verdict:
    rerun = partial(suite.run, subject, "rest", "array_api_compat")
    return compare(suite.run(subject, "rest"), rerun, "array-api-compat")


def compare(
    ours: dict[str, Outcome], rerun: Callable[[Sequence[str]], dict[str, Outcome]], peer: str
) -> Verdict:
    """Require a pass wherever the peer has one, so it need run only what we do not pass."""
    doubtful = [test for test, outcome in ours.items() if not outcome.passed]
    theirs = rerun(doubtful) if doubtful else {}
    worse = [ours[test] for test in doubtful if test not in theirs or theirs[test].passed]
    for outcome in worse:
        print(f"\nWORSE THAN {peer}: {outcome.test}\n{outcome.traceback}")
    summary = (
        f"{len(ours) - len(doubtful)} passed, {len(doubtful) - len(worse)} not passed by "
        f"{peer} either, {len(worse)} worse"
    )
    return Verdict(summary, [_line(outcome) for outcome in worse])


def report(rows: list[list[str]], faults: list[str]) -> int:
    """Print the faults and a table whose first row is its headings. Return the exit status."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    table = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
    print("", *faults, "", *table, "", "FAILED" if faults else "PASSED", sep="\n")
    return int(bool(faults))


def _line(outcome: Outcome) -> str:
    return f"{outcome.test} {outcome.status}: {outcome.message}"
