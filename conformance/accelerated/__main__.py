"""The command: `python -m conformance.accelerated`."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial

from ..child import SuiteError
from ..verdicts import compare, report
from . import users
from .projects import PROJECTS


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.accelerated",
        description="Run the installed tests of scikit-learn and SciPy under accelerate.",
    )
    parser.add_argument("--projects", nargs="+", choices=PROJECTS, default=PROJECTS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args(arguments)
    os.environ["SCIPY_ARRAY_API"] = "1"
    rows, faults = [["Project", "Part", "Result"]], []
    for name in options.projects:
        project = PROJECTS[name]
        run = partial(project.run, options.device)
        try:
            verdict = compare(run(True), partial(run, False), f"plain {name}")
        except SuiteError as error:
            parser.exit(1, f"{name}: {error}; its output is above\n")
        rows.append([project.version(), "its own tests", verdict.summary])
        faults += verdict.faults
        for user in (user for user in users.USES if user.startswith(name)):
            calls = users.served(user, options.device)
            rows.append(["", user.rpartition(".")[2], f"served on torch: {', '.join(calls)}"])
            faults += [f"{user}: no call was served"] * (not calls)
    return report(rows, faults)


if __name__ == "__main__":
    sys.exit(main())
