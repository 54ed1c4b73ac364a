"""How many threads a call may have."""

import math
import os

# Starting and joining a thread. With t threads a call takes about work / t + t times this.
_THREAD_NANOSECONDS = 50_000


def default_thread_limit() -> int:
    """Return OMP_NUM_THREADS, or else the number of cores that this process may use."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def useful_threads(tiles: int, tile_nanoseconds: float) -> int:
    return max(1, min(tiles, math.isqrt(int(tiles * tile_nanoseconds / _THREAD_NANOSECONDS))))
