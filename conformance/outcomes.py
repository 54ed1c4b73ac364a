"""What became of each test, and the file that carries this out of pytest."""

import json
from pathlib import Path
from typing import NamedTuple


class Outcome(NamedTuple):
    test: str
    status: str  # passed, failed, skipped, or expected to fail
    message: str = ""
    traceback: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "passed"


def append(path: Path, outcome: Outcome) -> None:
    with path.open("a") as file:
        print(json.dumps(outcome), file=file)


def read(path: Path) -> dict[str, Outcome]:
    """Return each test's last outcome, so that a failed teardown overrides a pass."""
    outcomes = [Outcome(*json.loads(line)) for line in path.read_text().splitlines()]
    return {outcome.test: outcome for outcome in outcomes}
