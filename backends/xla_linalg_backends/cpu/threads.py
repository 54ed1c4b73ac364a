"""How many threads a call may have."""

import os


def default_thread_limit() -> int:
    """Return OMP_NUM_THREADS, or else the number of cores that this process may use."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
