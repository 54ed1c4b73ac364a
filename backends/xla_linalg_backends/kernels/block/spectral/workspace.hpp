// A group's matrix of the batch, and the memory that it works in.
#pragma once

#include "../../launch/batch.hpp"
#include "../../scalar/chunk.hpp"
#include "../../spectral/normalization.hpp"
#include "../../thread_warp/view.hpp"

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

// Calls `store(i, load(i))` for i = begin, begin + step and so on, with `Depth` loads in flight.
// The last few come in smaller sets. With a test on each load instead, the compiler would put it
// beside its use, where it waits for the one before.
template <bool Resident, int Depth, class Load, class Store>
INLINE void stream(int begin, int end, int step, Load load, Store store) {
  int i = begin;
#pragma unroll 1
  for (; i + (Depth - 1) * step < end; i += Depth * step) {
    decltype(load(0)) values[Depth];
#pragma unroll
    for (int d = 0; d < Depth; ++d) values[d] = load(i + d * step);
#pragma unroll
    for (int d = 0; d < Depth; ++d) store(i + d * step, values[d]);
  }
  if constexpr (Depth > 1) stream<Resident, Resident ? 1 : Depth / 2>(i, end, step, load, store);
}

// Vectors lie in shared memory, and matrices too if `Config::resident`. Otherwise they lie in the
// task's slice of the last output. cuda/specs/spectral.py adds up the same sizes.
template <class Config>
struct SpectralWorkspace {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Threads = GroupInBlock<Config::lanes>;
  using Shared = SharedReductions<Real>;
  using Arguments = SpectralArguments<Config>;
  static constexpr bool resident = Config::resident;

  const Arguments& arguments;
  Shared& shared;
  Index matrix;
  bool writes;  // The last warp's idle groups repeat the last matrix.

  INLINE SpectralWorkspace(const Arguments& launch, Shared& reductions, char* dynamic_shared,
                           Index task)
      : arguments(launch), shared(reductions) {
    matrix = task * Threads::per_warp + Threads::index();
    writes = matrix < arguments.count;
    if (!writes) matrix = arguments.count - 1;
    next_shared_ = dynamic_shared + Threads::index() * int(arguments.shared_per_matrix);
    scratch_ = static_cast<char*>(arguments.outputs[Config::outputs - 1]);
    if constexpr (!resident) scratch_ += task * arguments.scratch_per_task;
  }

  template <class Value>
  INLINE Value* new_vector(int count) {
    return take<Value>(next_shared_, count);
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

  // Calls `store(i, entries(i), extra(i))` for i = begin, begin + step and so on. `extra` reads
  // shared memory, which is worth doing early only if the entries lie there too.
  template <class Entries, class Extra, class Store>
  static INLINE void for_entries(int begin, int end, int step, Entries entries, Extra extra,
                                 Store store) {
    struct Both {
      decltype(entries(0)) entry;
      decltype(extra(0)) other;
    };
    constexpr int bytes = sizeof(Both::entry);
    constexpr int from_shared = bytes > sizeof(T) ? 2 : 4;
    constexpr int from_global = bytes == 4 ? 12 : sizeof(T) == 16 ? 4 : 8;
    constexpr int depth = resident ? from_shared : from_global;  // of loads in flight
    stream<resident, depth>(
        begin, end, step, [&](int i) { return Both{entries(i), extra(resident ? i : begin)}; },
        [&](int i, Both x) { store(i, x.entry, resident ? x.other : extra(i)); });
  }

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
    Threads::transfer(
        a.columns, a.rows, [&](int j, int i) { return a(i, j); },
        [&](int j, int i, T x) { a(i, j) = normalization.applied_to(x); });
    Threads::sync();
    return normalization;
  }

  // Gives an output `entry(i, j)`, or NaN if the failure code is not zero.
  template <class Entry>
  INLINE void write(int output, int rows, int columns, int code, Entry entry) const {
    using Value = decltype(entry(0, 0));
    if (!writes) return;
    const auto target = output_matrix<Value>(arguments.outputs[output], matrix, rows, columns);
    Threads::transfer(
        rows, columns, [&](int i, int j) { return code ? not_a_number<Value>() : entry(i, j); },
        [&](int i, int j, Value value) { target(i, j) = value; });
  }

  template <class Entry>
  INLINE void write_values(int output, int count, int code, Entry entry) const {
    Real* target = static_cast<Real*>(arguments.outputs[output]) + matrix * count;
    Threads::each(0, writes * count,
                  [&](int k) { target[k] = code ? not_a_number<Real>() : entry(k); });
  }

  INLINE void report(int code) const {
    if (arguments.info && writes && Threads::rank() == 0) arguments.info[matrix] = code;
  }

 private:
  char *next_shared_, *scratch_;

  INLINE View<T> new_matrix(int rows, int columns, int pitch) {
    return {take<T>(resident ? next_shared_ : scratch_, pitch * columns), rows, columns, 1, pitch};
  }

  template <class Value>
  static INLINE Value* take(char*& free, int count) {
    Value* start = reinterpret_cast<Value*>(free);
    free += (count * int(sizeof(Value)) + 15) / 16 * 16;
    return start;
  }
};

}  // namespace xla_linalg::block
