"""The command: `python -m conformance.accelerated`."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..child import SuiteError
from ..verdicts import compare, report
from . import users
from .projects import PACKAGES, PROJECTS, QUICK


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.accelerated",
        description="Run other projects' tests under accelerate.",
    )
    parser.add_argument("--projects", nargs="+", choices=PROJECTS | PACKAGES, default=PROJECTS)
    parser.add_argument("--quick", action="store_true", help="run a part of the tests")
    parser.add_argument(
        "--checkouts", type=Path, default=Path(), help="the folder with pyriemann/ and ssspy/"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args(arguments)
    os.environ["SCIPY_ARRAY_API"] = "1"
    rows, faults = [["Project", "Part", "Result"]], []
    for name in options.projects:
        project = (PROJECTS | PACKAGES | (QUICK if options.quick else {}))[name]
        if project.checkout:
            project = project._replace(checkout=options.checkouts / project.checkout)
        run = partial(project.run, options.device)
        try:
            verdict = compare(run(True), partial(run, False), f"plain {name}")
        except SuiteError as error:
            parser.exit(1, f"{name}: {error}; its output is above\n")
        rows.append(
            [project.version(), f"its tests, under {project.targets or name}", verdict.summary]
        )
        faults += verdict.faults
        for user in (user for user in users.USES if user.partition(".")[0] == name):
            calls = users.reaching_us(user, options.device)
            rows.append(["", user.rpartition(".")[2], f"reach us on torch: {', '.join(calls)}"])
            faults += [f"{user}: no call reached us"] * (not calls)
    return report(rows, faults)


if __name__ == "__main__":
    sys.exit(main())
