"""Decides whether a namespace conforms."""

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
    """Require a pass wherever array-api-compat has one, so it need run only what we do not pass."""
    ours = suite.run(subject, "rest")
    doubtful = [test for test, outcome in ours.items() if not outcome.passed]
    theirs = suite.run(subject, "rest", "array_api_compat", doubtful) if doubtful else {}
    worse = [ours[test] for test in doubtful if test not in theirs or theirs[test].passed]
    for outcome in worse:
        print(f"\nWORSE THAN array-api-compat: {outcome.test}\n{outcome.traceback}")
    summary = (
        f"{len(ours) - len(doubtful)} passed, {len(doubtful) - len(worse)} not passed by "
        f"array-api-compat either, {len(worse)} worse"
    )
    return Verdict(summary, [_line(outcome) for outcome in worse])


def _line(outcome: Outcome) -> str:
    return f"{outcome.test} {outcome.status}: {outcome.message}"
