// What the kernels need from a GPU. platform/host.hpp offers the same names on a CPU.
#pragma once

// Everything is inlined, or the register arrays that it is handed would move to local memory.
#define INLINE __forceinline__
#define ROUTINE __forceinline__  // A CPU compiles such a function only once.

namespace xla_linalg {

// In PTX, because the optimiser's analysis of long chains of its own fma triples compile times.
INLINE float fma(float a, float b, float c) {
  asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(c) : "f"(a), "f"(b));
  return c;
}

INLINE double fma(double a, double b, double c) {
  asm("fma.rn.f64 %0, %1, %2, %0;" : "+d"(c) : "d"(a), "d"(b));
  return c;
}

// sum -= a b for complex numbers. As one statement it compiles faster.
template <class Complex>
INLINE void subtract_double_complex(Complex& sum, Complex a, Complex b) {
  asm("{.reg .f64 ar, ai, re, im; neg.f64 ar, %2; neg.f64 ai, %3;"
      "fma.rn.f64 re, ar, %4, %0; fma.rn.f64 im, ar, %5, %1;"
      "fma.rn.f64 im, ai, %4, im; fma.rn.f64 %0, %3, %5, re; mov.f64 %1, im;}"
      : "+d"(sum.re), "+d"(sum.im)
      : "d"(a.re), "d"(a.im), "d"(b.re), "d"(b.im));
}

INLINE int high_bits(float x) { return __float_as_int(x); }
INLINE int high_bits(double x) { return __double2hiint(x); }
INLINE void set_high_bits(float& x, int bits) { x = __int_as_float(bits); }
INLINE void set_high_bits(double& x, int bits) { x = __hiloint2double(bits, 0); }
INLINE int lowest_one(unsigned bits) { return __ffs(bits) - 1; }

// 1 / x to an ulp or two, for x and 1 / x in the normal range. That spares a division's slow path.
INLINE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

INLINE double rough_reciprocal(double x) {
  double r;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(x));
  const double error = fma(-x, r, 1.0);
  return fma(r, fma(error, error, error), r);
}

// The same to rounding.
template <class Real>
INLINE Real reciprocal(Real x) {
  const Real r = rough_reciprocal(x);
  return fma(r, fma(-x, r, Real(1)), r);
}

// 1 / sqrt(x) to rounding, for x in the normal range.
INLINE float reciprocal_root(float x) {
  float r;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));
  return fma(0.5f * r, fma(-(x * r), r, 1.0f), r);
}

INLINE double reciprocal_root(double x) {
  double r;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(x));
  const double error = fma(-(x * r), r, 1.0);
  return fma(r * error, fma(0.375, error, 0.5), r);
}

// The same value, of which the optimiser then knows nothing.
INLINE unsigned long long opaque(unsigned long long value) {
  asm("" : "+l"(value));
  return value;
}

// `four[k]`, in aligned global memory that no thread writes. The reads of all four become one
// load, which the optimiser would not make of plain ones between our multiply-adds.
INLINE float read_one_of_four(const float* four, int k) {
  float a, b, c, d;
  asm("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];"
      : "=f"(a), "=f"(b), "=f"(c), "=f"(d)
      : "l"(four));
  return k == 0 ? a : k == 1 ? b : k == 2 ? c : d;
}

// Every lane of the warp must make the same calls, in the same order.
namespace warp {

constexpr unsigned all_lanes = 0xffffffffu;

INLINE int lane() { return threadIdx.x % 32; }
INLINE void sync() { __syncwarp(); }
INLINE unsigned ballot(bool vote) { return __ballot_sync(all_lanes, vote); }

// The optimiser knows nothing of this one, so it leaves constant offsets from it in the addresses,
// and keeps no address in a register from a kernel's first load to its last store.
INLINE unsigned opaque_lane() {
  unsigned value = lane();
  asm volatile("" : "+r"(value));
  return value;
}

// The value of lane `source` within this lane's aligned run of `Width` lanes.
template <int Width, class Word>
INLINE Word shuffle(Word value, int source) {
  if constexpr (Word(0.5) == 0) {  // an integer
    value = __shfl_sync(all_lanes, value, source, Width);
  } else if constexpr (sizeof(Word) == 4) {  // The intrinsic's conversions are slow to compile.
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, %3, -1;"
                 : "=f"(value)
                 : "f"(value), "r"(source), "n"((32 - Width) << 8 | 31));
  } else {
    asm volatile(
        "{.reg .b32 lo, hi; mov.b64 {lo, hi}, %1; shfl.sync.idx.b32 hi, hi, %2, %3, -1;"
        "shfl.sync.idx.b32 lo, lo, %2, %3, -1; mov.b64 %0, {lo, hi};}"
        : "=d"(value)
        : "d"(value), "r"(source), "n"((32 - Width) << 8 | 31));
  }
  return value;
}

template <int Width>
INLINE int maximum(int value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Width == 32) return __reduce_max_sync(all_lanes, value);
#endif
#pragma unroll
  for (int distance = Width / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

// `chunks[k]`, in shared memory. Left to itself, the optimiser would split the load into words, and
// take long to compare each with the others.
template <class Word, class Chunk>
INLINE Chunk read_shared(const Chunk* chunks, int k) {
  const unsigned address = unsigned(__cvta_generic_to_shared(chunks)) + 16 * k;
  Chunk chunk;
  if constexpr (sizeof(Chunk) < 16) {
    chunk = chunks[k];
  } else if constexpr (sizeof(Word) == 8) {
    double x[2];
    asm volatile("ld.shared.v2.f64 {%0, %1}, [%2];"
                 : "=d"(x[0]), "=d"(x[1])
                 : "r"(address)
                 : "memory");
    memcpy(&chunk, x, sizeof x);
  } else {
    float x[4];
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
                 : "r"(address)
                 : "memory");
    memcpy(&chunk, x, sizeof x);
  }
  return chunk;
}

// Starts a copy from global to shared memory. `finish_copies` ends it. What is `Reused` by
// other warps stays in L1, or they would all queue for the same few slices of L2.
template <bool Reused = false, class Chunk>
INLINE void start_copy(Chunk& to, const Chunk& from) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(&to);
  if constexpr (sizeof(Chunk) == 16 && !Reused) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(&from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(&from),
                 "n"(sizeof(Chunk))
                 : "memory");
  }
#else
  to = from;
#endif
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  sync();
}

// The same for a pipeline. It reads only `count` of the `Width` entries, and the rest become zero.
template <int Width, class T>
INLINE void start_padded_copy(T* to, const T* from, int count) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(to), bytes = count * sizeof(T);
  if constexpr (Width * sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(Width * sizeof(T)), "r"(bytes)
                 : "memory");
  }
#else
#pragma unroll
  for (int k = 0; k < Width; ++k) to[k] = k < count ? from[k] : T{};
#endif
}

// Makes a group of this thread's copies since the last call.
INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of its groups but the latest few.
template <int Pending>
INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// C += A B on the tensor cores of sm_80 and later, for A of 16x8 and B of 8x8. Lane 4 g + t has
//   a[h + 2 q] = A(g + 8 h, t + 4 q),  b[q] = B(t + 4 q, g),  c[2 h + e] = C(g + 8 h, 2 t + e).
INLINE void multiply_add(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(c[k % 2 * 2]), "+d"(c[k % 2 * 2 + 1])
                 : "d"(a[k]), "d"(b[k / 2]));
  }
#endif
}

}  // namespace warp

// Every thread of the block must call `sync` and `any` together.
namespace block {

constexpr int most_warps = 16;

INLINE int thread() { return threadIdx.x; }
INLINE int warps() { return blockDim.x / 32; }
INLINE void sync() { __syncthreads(); }
INLINE bool any(bool vote) { return __syncthreads_or(vote); }

}  // namespace block

// A launch may begin before the last has ended, and must call this before it touches global
// memory. The next may then begin in turn.
INLINE void follow_last_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A barrier for some blocks of a cooperative launch, which are all resident. Each adds one to the
// counter, and waits until that reaches `total`. A wait of a minute ends the kernel with an error.
INLINE void sync_blocks(int* counter, int total) {
  block::sync();
  if (block::thread() == 0) {
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
#pragma unroll 1
    for (int seen = 0, polls = 0; seen < total; ++polls) {
      if (polls == 1 << 27) __trap();
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    }
  }
  block::sync();
}

// A block kernel that asks for this tells the compiler that one block is enough, so that it does
// not spill a few registers to fit more. A warp kernel gets a block to itself, whose index needs
// none.
template <class Kernel, class = void>
constexpr bool avoids_spills = false;

template <class Kernel>
constexpr bool avoids_spills<Kernel, decltype(void(Kernel::avoids_spills))> = Kernel::avoids_spills;

// In a warp kernel a task is one warp's, and a block is as many warps as suit its shared memory.
template <class Kernel>
constexpr int warps_per_block = avoids_spills<Kernel>                      ? 1
                                : sizeof(typename Kernel::Shared) <= 6144  ? 4
                                : sizeof(typename Kernel::Shared) <= 12288 ? 2
                                                                           : 1;

template <class Kernel>
INLINE void run_warp_tasks(const typename Kernel::Arguments& arguments) {
  constexpr int warps = warps_per_block<Kernel>;
  __shared__ typename Kernel::Shared shared[warps];
  // The shuffle tells the compiler that the index, and so the exit below, is uniform in the warp.
  const int warp_in_block = avoids_spills<Kernel> ? 0 : warp::shuffle<32>(threadIdx.x / 32, 0);
  const long long warp_index = static_cast<long long>(blockIdx.x) * warps + warp_in_block;
  if (warp_index < arguments.tasks) Kernel::run(arguments, shared[warp_in_block], warp_index);
}

// The compiler limits a block kernel's registers so that this many warps fit a multiprocessor.
template <class Kernel, class = void>
constexpr int resident_warps = block::most_warps;

template <class Kernel>
constexpr int resident_warps<Kernel, decltype(void(Kernel::resident_warps))> =
    Kernel::resident_warps;

// In a block kernel a task is one block's. The launch sets its size and its dynamic shared memory.
template <class Kernel>
INLINE void run_block_task(const typename Kernel::Arguments& arguments) {
  __shared__ typename Kernel::Shared shared;
  extern __shared__ __align__(16) char dynamic_shared[];
  Kernel::run(arguments, shared, dynamic_shared, blockIdx.x);
}

}  // namespace xla_linalg

// The launcher reads the block size back from the launch bound.
#define DEFINE_WARP_ENTRY(Kernel)                                                        \
  extern "C" __global__ void __launch_bounds__(32 * xla_linalg::warps_per_block<Kernel>) \
      ENTRY_NAME(const Kernel::Arguments arguments) {                                    \
    xla_linalg::run_warp_tasks<Kernel>(arguments);                                       \
  }

#define DEFINE_BLOCK_ENTRY(Kernel)                                                      \
  extern "C" __global__ void __launch_bounds__(32 * xla_linalg::resident_warps<Kernel>, \
                                               xla_linalg::avoids_spills<Kernel>)       \
      ENTRY_NAME(const Kernel::Arguments arguments) {                                   \
    xla_linalg::run_block_task<Kernel>(arguments);                                      \
  }
