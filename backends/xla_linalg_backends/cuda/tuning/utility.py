"""The small kernels that other routines call. These limits are reasoned, and not measured."""

PENCIL_LANES = (0, 0, 4, 16)  # the largest n for 1, 2, 4 and 8 lanes
ENTRIES_PER_THREAD = 8  # of a copy
STAGING_TASKS = 1024  # at most, for one matrix. Each task of unstage reads every column's code.
