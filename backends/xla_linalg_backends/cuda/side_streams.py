"""Runs independent calls side by side, on streams that fork from the caller's and join it.

Both libraries file freed memory under the stream that allocated it, and hand it out again at once
for work on that stream. So nothing that a side stream allocates may reach the caller: each result
is copied into memory of the caller's stream. The operands are safe, since that stream waits for
the others before it goes on.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..core.types import Array
from . import graphs

if TYPE_CHECKING:
    from ..core.backend import Backend

# Each keeps scratch memory and a cuSOLVER handle of its own, and a device has eight queues.
MOST_STREAMS = 4


class Task(Protocol):
    @property
    def cost(self) -> float: ...

    @property
    def arrays(self) -> Sequence[Array]: ...


_Task = TypeVar("_Task", bound=Task)


@dataclass(eq=False)
class SideStreams:
    """Those of one device. The functions take and return the library's own streams."""

    backend: "Backend"
    device: str
    current: Callable[[], Any]
    new: Callable[[], Any]
    entered: Callable[[Any], AbstractContextManager[object]]
    recorded: Callable[[Any], Any]  # It returns an event at the end of a stream's work.
    handle: Callable[[Any], int]
    _idle: list[list[Any]] = field(default_factory=list)  # the sets that no call is using
    _taking: threading.Lock = field(default_factory=threading.Lock)

    def overlapped(self, run: Callable[[_Task], Any], tasks: Sequence[_Task]) -> list[Any]:
        """Return `run` of each task, which gives an array, a named tuple of them, or None."""
        if len(tasks) == 1:
            return [run(tasks[0])]

        def forked(arrays: Sequence[Array], with_codes: bool) -> Any:
            with self.backend.scope(self.device):
                # It also gives a new thread the context that the driver's functions need.
                start = self.recorded(self.current())
                with self._lent() as sides:
                    return self._forked(run, tasks, start, sides[: len(tasks)])

        operands = [x for task in tasks for x in task.arrays]
        return [*self.backend.safe_in_graphs(forked, self.device)(operands, False)]

    def _forked(
        self, run: Callable[[_Task], Any], tasks: Sequence[_Task], start: Any, sides: Sequence[Any]
    ) -> list[Any]:
        caller, results = self.current(), [None] * len(tasks)
        for side in sides:
            side.wait_event(start)
        try:
            for place, lane in assigned([task.cost for task in tasks], len(sides)):
                with self.entered(sides[lane]):
                    results[place] = self._handed_over(run(tasks[place]), caller, sides[lane])
        finally:
            for side in sides:
                caller.wait_event(self.recorded(side))
        return results

    def _handed_over(self, result: Any, caller: Any, side: Any) -> Any:
        if result is None:
            return None
        outputs = result if isinstance(result, tuple) else (result,)
        with self.entered(caller):
            copies = [self.backend.xp.empty_like(y) for y in outputs]
        # Another thread may have freed that memory since the fork, with work on it still queued.
        side.wait_event(self.recorded(caller))
        for copy, y in zip(copies, outputs, strict=True):
            copy[...] = y
        return type(result)(*copies) if isinstance(result, tuple) else copies[0]

    @contextmanager
    def _lent(self) -> Iterator[list[Any]]:
        """A stream that joins a capture stays in it to the end, and until then serves no other."""
        ours = None, graphs.being_captured(self.handle(self.current()))

        def is_free(sides: Sequence[Any]) -> bool:
            return all(graphs.being_captured(self.handle(x)) in ours for x in sides)

        with self._taking:
            if sides := next(filter(is_free, self._idle), None):
                self._idle[:] = [x for x in self._idle if x is not sides]
        if not sides:
            with graphs.relaxed_capture():
                sides = [self.new() for _ in range(MOST_STREAMS)]
        try:
            yield sides
        finally:
            with self._taking:
                self._idle.insert(0, sides)


def assigned(costs: Sequence[float], lanes: int) -> list[tuple[int, int]]:
    """Return each task's place and lane, in the order in which to start them.

    The longest are dealt out first, which evens the lanes. They start last, since a long routine
    may keep the host until it is nearly done.
    """
    loads, dealt = [0.0] * lanes, []
    for place in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        lane = loads.index(min(loads))
        loads[lane] += costs[place]
        dealt.append((place, lane))
    return dealt[::-1]
