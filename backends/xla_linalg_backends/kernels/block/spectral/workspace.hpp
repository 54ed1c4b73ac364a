// A group's matrix of the batch, and the memory that it works in.
#pragma once

#include "../../householder.hpp"
#include "../../launch/block_kernel.hpp"
#include "../../scalar/chunk.hpp"
#include "../../spectral/normalization.hpp"

namespace xla_linalg::block {

// What the warps of a block tell each other.
template <class Real>
struct SharedReductions {
  BlockMaximum exponents;
  Real sums[most_warps];
};

// A row of a tridiagonal or bidiagonal matrix.
template <class Real>
struct alignas(2 * sizeof(Real)) Row {
  Real d, e;  // on the diagonal, and to its right. The last row's e is zero.
};

// Vectors lie in shared memory, and matrices too if `Config::resident`. Otherwise they lie in the
// task's slice of the last output. cuda/specs/spectral.py adds up the same sizes.
template <class Config>
struct SpectralWorkspace : GroupTask<Config> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Threads = GroupInBlock<Config::lanes>;
  using Shared = SharedReductions<Real>;
  using Reflections = Householder<T, Threads, Config::resident>;
  using GroupTask<Config>::arguments;
  static constexpr bool resident = Config::resident;

  Shared& shared;

  INLINE SpectralWorkspace(const GroupTask<Config>& task, Shared& reductions)
      : GroupTask<Config>(task), shared(reductions) {
    this->workspace += Threads::index() * int(arguments.shared_per_matrix);
    scratch_ = scratch_of(arguments, task.matrix);
  }

  // By columns. With an odd pitch, banks conflict neither along a row nor down a column.
  INLINE View<T> new_matrix(int rows, int columns) {
    return new_matrix(rows, columns, resident ? rows | 1 : ceil_div(rows, 8) * 8);
  }

  // Each column starts on a boundary of 16 bytes.
  INLINE View<T> new_aligned_matrix(int rows, int columns) {
    constexpr int unit = resident ? widest_chunk<T> : 8;
    return new_matrix(rows, columns, ceil_div(rows, unit) * unit);
  }

  INLINE T* allocate_in_scratch(int count) { return take<T>(scratch_, count); }

  // Collective, and ends with a barrier. `store(i, j, x)` places the input's entry in `a`.
  template <class Load, class Store>
  INLINE Normalization<T> load_normalized(View<T> a, Load load, Store store) const {
    int bits = 0;
    Threads::transfer(arguments.rows, arguments.columns, load, [&](int i, int j, T x) {
      bits = max(bits, exponent_bits(x));
      store(i, j, x);
    });
    const auto normalization =
        Normalization<T>::for_exponent(Threads::maximum(bits, shared.exponents));
    Threads::sync();
    Threads::template transfer<resident>(
        a.columns, a.rows, [&](int j, int i) { return a(i, j); },
        [&](int j, int i, T x) { a(i, j) = normalization.applied_to(x); });
    Threads::sync();
    return normalization;
  }

 private:
  char* scratch_;

  INLINE View<T> new_matrix(int rows, int columns, int pitch) {
    T* entries = take<T>(resident ? this->workspace : scratch_, pitch * columns);
    return {entries, rows, columns, 1, pitch};
  }
};

}  // namespace xla_linalg::block
