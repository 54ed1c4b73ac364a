"""The command: `python -m conformance PATH`."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from . import checkout
from .child import SuiteError
from .subjects import SUBJECTS, Subject
from .suite import Suite
from .verdicts import Verdict, judge_linalg, judge_rest, report

_JUDGES = {"linalg": judge_linalg, "rest": judge_rest}
_HEADINGS = ["Namespace", "Device", "Library", "Route", "Part", "Examples", "Result", "Seconds"]


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    examples = {"linalg": options.examples, "rest": options.rest_examples}
    rows, faults = [_HEADINGS], []
    for name in options.namespaces or SUBJECTS:
        subject = SUBJECTS[name]
        heading = [f"xla_linalg.{subject.library}", subject.device]
        if reason := subject.why_absent():
            rows.append([*heading, "", "", "", "", f"not run: {reason}", ""])
            if options.namespaces:
                faults.append(f"{name}: was asked for, but {reason}")
            continue
        heading += [subject.version(), subject.route()]
        for part in ["linalg", "rest"] if options.rest else ["linalg"]:
            suite = Suite(
                options.path, examples[part], options.seed, options.workers, options.shrink
            )
            start = time.monotonic()
            verdict = _judge(suite, subject, part)
            seconds = f"{time.monotonic() - start:.0f}"
            rows.append([*heading, part, str(suite.examples), verdict.summary, seconds])
            faults += [f"{name}: {fault}" for fault in verdict.faults]
    return report(rows, faults)


def _judge(suite: Suite, subject: Subject, part: str) -> Verdict:
    try:
        return _JUDGES[part](suite, subject)
    except SuiteError as error:
        return Verdict(str(error), [f"{error}; its output is above"])


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m conformance",
        description=f"Run the official Array API suite, at version {checkout.API_VERSION}.",
    )
    add = parser.add_argument
    add("path", type=_checkout, help=f"a checkout of {checkout.REPOSITORY}, with its submodule")
    add("--namespaces", nargs="+", choices=SUBJECTS, help="require these (default: all present)")
    add("--examples", type=_count, default=1000, help="for linalg tests (default: %(default)s)")
    add("--rest", action="store_true", help="also compare the other tests with array-api-compat")
    add("--rest-examples", type=_count, default=20, help="for those (default: %(default)s)")
    add("--workers", type=_count, default=1, help="parallel processes (default: %(default)s)")
    add("--seed", type=int, default=0, help="for Hypothesis (default: %(default)s)")
    add("--shrink", action="store_true", help="reduce failing examples, which can take minutes")
    return parser.parse_args(arguments)


def _checkout(text: str) -> Path:
    try:
        return checkout.validated(Path(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a positive integer, but got {text!r}")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
