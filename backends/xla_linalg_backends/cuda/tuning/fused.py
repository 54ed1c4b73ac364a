"""Generated kernels. These follow from register counts and compile times, and were not timed."""

from typing import NamedTuple


class Budget(NamedTuple):
    words: int  # of live values in a lane. Addresses and temporaries take further registers.
    work: int  # roughly the instructions, which the compiler's time grows with
    resident_warps: int  # that the shared memory must allow


# The fewest lanes that keep within the first are taken, since more lanes repeat and exchange more.
# Failing that, those that come nearest, if they keep within the second.
WANTED = Budget(words=160, work=9000, resident_warps=12)
MOST = Budget(words=210, work=16000, resident_warps=3)
# For measuring: the lanes of the kernels that are generated next, unless a routine needs more.
FORCED_LANES: int | None = None

LARGEST_VALUE_BYTES = 16384  # of one problem: 32x32 in complex128
LONGEST_SORT = 32  # or scan. Both compare every pair of entries.
MOST_LANES_FOR_DIRECT_READS = 4  # of an input that neighbours share. More would not be coalesced.
