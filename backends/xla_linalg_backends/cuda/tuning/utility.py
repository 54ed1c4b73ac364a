"""The small kernels that other routines call. These limits are reasoned, and not measured."""

LARGEST_GAPS = 512  # Beyond it, one block is slower than the library's elementwise passes.
GAP_LANES = (0, 0, 64)  # the most pairs of values for 1, 2 and 4 lanes
GAP_PAIRS_FOR_A_WARP, GAP_PAIRS_PER_WARP = 1024, 256
PENCIL_LANES = (0, 0, 4, 16)  # the largest n for 1, 2, 4 and 8 lanes
TAKEN_MATRICES = {4: 64, 16: 8}  # how many a block of take_rows has, up to each order
ENTRIES_PER_THREAD = 8  # of a copy
STAGING_TASKS = 1024  # at most, for one matrix. Each task of unstage reads every column's code.
