"""Finds, from small trial batches, whether a routine is too slow to time on the whole batch."""

from collections.abc import Callable

_FIRST_FRACTION = 512  # so small a part that a minute's work takes a tenth of a second
_LONGEST_CALL = 0.15  # seconds
_LONG_ENOUGH = 0.04  # seconds, for a time to be scaled up
_FILLS_A_DEVICE = 128  # matrices


def slow_trial(seconds_for: Callable[[int], float], batch: int) -> tuple[int, float] | None:
    """Return a smaller batch and its time, or None if the whole batch should be timed."""
    count = -(-batch // _FIRST_FRACTION)
    previous_rate = None
    while count < batch:
        seconds = seconds_for(count)
        rate = seconds / count
        if rate * batch <= _LONGEST_CALL:
            break
        # Scaling would wrong a routine that takes as long for one matrix as for many.
        levels_off = previous_rate is not None and rate < previous_rate / 1.5
        proportional = previous_rate is not None and not levels_off
        if seconds < _LONG_ENOUGH:
            growth = max(2, int(1.5 * _LONG_ENOUGH / seconds))
        elif proportional or count >= _FILLS_A_DEVICE:
            return count, seconds
        else:
            growth = 8 if levels_off else 2
        count, previous_rate = count * growth, rate
    return None
