"""What one handle of `accelerate` has seen."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple


class Kind(NamedTuple):
    """Calls that a report lists together. The reason is empty for those that we served."""

    function: str
    arrays: str
    reason: str


@dataclass
class Total:
    count: int = 0
    seconds: float = 0.0


class Tally:
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.declined: dict[tuple[str, str], int] = defaultdict(
            int
        )  # It is quicker than a Counter.
        self.totals: dict[Kind, Total] = defaultdict(Total)
        self._lock = threading.Lock()

    def count(self, name: str) -> None:
        with self._lock:
            self.calls[name] += 1

    def add_time(self, kind: Kind, seconds: float) -> None:
        with self._lock:
            total = self.totals[kind]
            total.count += 1
            total.seconds += seconds
