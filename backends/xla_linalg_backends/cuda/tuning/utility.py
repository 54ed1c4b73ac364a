"""The small kernels that other routines call. These limits are reasoned, and not measured."""

ENTRIES_PER_THREAD = 8  # of a copy
STAGING_TASKS = 1024  # at most, for one matrix. Each task of unstage reads every column's code.
