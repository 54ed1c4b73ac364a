"""Generated kernels. The limits follow from register counts and compile times."""

# A kernel beyond one of these is split.
MOST_WORDS = 330  # of live values in a lane
# A split would store as much as these spill: 880 bytes a lane for 586 words, in eigh's gradient.
MOST_WORDS_OF_MANY_LANES = 660
MOST_WORK = 22000  # roughly the instructions, which the compiler's time grows with
# In a lane. The compiler keeps a result's operands in registers too, which the count leaves out.
MOST_RESULT_BYTES = 400  # With one lane, the gradient of eigvalsh at 16x16 spills 2392 bytes.
LEAST_RESIDENT_WARPS = 2  # that the shared memory must allow
# Where the other way is a launch for each step, as for a single call, a warp may go this far.
MOST_WORDS_IF_WHOLE, MOST_WORK_IF_WHOLE = 2600, 40000
# The batch times n^3. Up to this, each problem factors a shared matrix for itself. That is a few
# waves of a large card, where the parts of a composite would take tens of launches.
MOST_REPEATED_WORK = 2**25

# The estimate of a kernel's time, by which its lanes are chosen. On an H100, the us of the
# benchmark's backward kernels for the choice and for the next best: kalman 21 to 28,
# spatial_likelihood 36 to 47, mvdr 121 to 141, kabsch 78 to 116, riemannian_distance 77 to 92.
COST_OF_SHARING = 1.12  # a problem among lanes, beyond the instructions that are counted
SPARE_REGISTERS = 36  # for addresses and temporaries, beside the live values
WORK_PER_SPILLED_WORD = 16
CYCLES_PER_INSTRUCTION = 2  # of a warp that has its scheduler to itself
CYCLES_PER_INSTRUCTION_IN_A_LOOP = 4  # where more of them depend on the last
MEMORY_LATENCY = 2500  # cycles, from a warp's launch to its inputs' arrival
BYTES_PER_CYCLE = 13  # a multiprocessor's share of an H100's bandwidth
LONG_PROGRAM = 6000  # instructions. More overflow their cache, and take seconds to compile.

# For measuring: the lanes of the kernels that are generated next, unless a routine needs more.
FORCED_LANES: int | None = None

LARGEST_VALUE_BYTES = 33280  # of one problem: the table of a 32x32 SVD's gaps, in complex128
# Of a thin matrix, for a single call to be one generated kernel. On an H200, a product of 10000
# matrices of 100x3 with its gradient takes 150 us so, and 354 by parts.
LONGEST_SIDE = 128
# The entries of a product that a warp forms only as it sums. On an H100, a 32x32 matrix times
# 200000 vectors, with its gradient, takes 197 us so and 758 otherwise.
LEAST_SUMMED_PRODUCT = 257
# For doubles cuBLAS has tensor cores: 200000 rows of 32 in complex128 take it 358 us to our 1137.
QUICK_PRODUCTS = ("float32",)
LARGEST_IN_MEMORY = 32  # the shorter side of a matrix that a program iterates on in shared memory
FRECHET_BYTES_PER_LANE = (
    96  # of one matrix, for the exponential's derivative to keep ten in registers
)
LEAST_STEPS_OF_A_BRANCH = 40  # Fewer are computed whether or not a problem needs them.
LONGEST_SORT = 32  # or scan. Both compare every pair of entries.
MOST_LANES_FOR_DIRECT_READS = 4  # of an input that neighbours share. More would not be coalesced.
# A sum of so many instructions stays a loop, which must then read its terms from shared memory.
ROLLED_FROM_WORK, ROLLED_FROM_LANES = 700, 8

# The instructions that a routine adds to a program's length beside its own. Even one on a 3x3
# matrix takes the compiler a tenth of a second.
LENGTH_OF_A_CALL = 300
# In a longer program, a routine is compiled once for all of its calls. A step with three eigh of
# 16x16 then compiles in 4.0 s to 9.9.
OUTLINED_FROM_LENGTH = 8000

# Beyond one of these, all loops over matrices stay rolled. NVRTC takes up to 0.5 ms for each
# instruction: 5.2 s for eigh_generalized at 32x32, and rolled 3.0.
HEAVY_LENGTH, HEAVY_WORDS = 10000, 700
# A shorter program is rolled too, within these ratios to the unrolled one. On an H200, the gradient
# of eigh for 10000x32x32 then takes 225 us to 292, and compiles in 1.0 s to 2.5.
LEAST_WORK_TO_ROLL, ROLLED_SHARE, ROLLED_BYTES, ROLLED_CYCLES = 2500, 0.8, 1.2, 1.1
WARPS_PER_LARGE_PROBLEM = 8  # which take turns along the rows of a matrix above 32x32
LONG_VALUE = 8  # entries for each lane, from which a value counts as such a matrix
