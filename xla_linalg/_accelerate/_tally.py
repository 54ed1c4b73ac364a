"""What one handle of `accelerate` has seen."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

_MOST_KINDS = 2000


class Kind(NamedTuple):
    """Calls that a report lists together. The reason is empty for those that we served."""

    function: str
    arrays: str
    reason: str


@dataclass(frozen=True)
class Total:
    count: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Total") -> "Total":
        return Total(self.count + other.count, self.seconds + other.seconds)


class Tally:
    def __init__(self, covers_all_threads: bool = False) -> None:
        self.covers_all_threads = covers_all_threads  # even under a target that takes only one
        self.targets: dict[str, None] = {}  # whose library has been imported
        self.sources: list[Callable[[], None]] = []  # Each brings `declined` up to date.
        self.calls: Counter[str] = Counter()
        self.declined: dict[tuple[str, str], int] = defaultdict(int)  # quicker than a Counter
        self.totals: dict[Kind, Total] = defaultdict(Total)
        self._lock = threading.Lock()

    def count(self, name: str) -> None:
        with self._lock:
            self.calls[name] += 1

    def add_time(self, kind: Kind, seconds: float) -> None:
        with self._lock:
            if len(self.totals) >= _MOST_KINDS and kind not in self.totals:
                kind = kind._replace(arrays="other shapes")
            self.totals[kind] += Total(1, seconds)
