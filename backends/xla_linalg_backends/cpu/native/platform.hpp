// What the headers of kernels/ expect of a platform. Every source file gets it first.
#pragma once

#ifdef __OPTIMIZE__
#define INLINE inline __attribute__((always_inline))
#else  // Inlining would only slow down the tests' own builds.
#define INLINE inline
#endif
// A function that is compiled once, with all that it calls inside it.
#define ROUTINE __attribute__((noinline, flatten))

namespace xla_linalg {

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int lowest_one(unsigned bits) { return __builtin_ffs(bits) - 1; }

// Only groups of one thread run here. They have the whole of their warp and block.
namespace warp {
INLINE int lane() { return 0; }
INLINE unsigned ballot(bool vote) { return vote; }
INLINE void sync() {}
template <int Width, class Word>
Word shuffle(Word value, int source);
template <int Width>
int maximum(int value);
template <class Word, class Chunk>
Chunk read_shared(const Chunk* chunks, int k);
}  // namespace warp

namespace block {
constexpr int most_warps = 1;
INLINE int thread() { return 0; }
INLINE int warps() { return 1; }
INLINE bool any(bool vote) { return vote; }
INLINE void sync() {}
}  // namespace block

}  // namespace xla_linalg
