// Householder reflections of row-cyclic fragments, whose slots past the last row hold zeros.
#pragma once

#include "../fragment.hpp"
#include "reflector.hpp"
#include "view.hpp"

namespace xla_linalg {

// The v of I - tau v v^H, laid out as the rows are. It starts with a 1 in row `first`, which each
// function takes so that it is a constant. All but the last are collective.
template <class T, int N, class Threads>
struct HouseholderVector {
  SizeOf<N> n;
  T at[ceil_div(capacity(N), Threads::size)];

  // Visits the slots in which some thread has a row from `first` on.
  template <class Visit>
  INLINE void slots_from(int first, Visit visit) const {
    Threads::slots(n).each_from(first / Threads::size, visit);
  }

  // For the column that has `entry(slot)` in each slot.
  template <class Entry>
  INLINE Reflector<T> make(int first, Entry entry) {
    const T head = Threads::broadcast(entry(first / Threads::size), first % Threads::size);
    const auto reflector = Reflector<T>::template of_column<Threads>(head, [&](auto visit) {
      slots_from(first + 1,
                 [&](int r) { visit(choose(Threads::global_index(r) > first, entry(r), T{})); });
    });
    slots_from(first, [&](int r) {
      const int i = Threads::global_index(r);
      at[r] = choose(i > first, reflector.entry(entry(r)), choose(i == first, T{1}, T{}));
    });
    return reflector;
  }

  // The same vector, of which every thread has all the entries.
  INLINE decltype(auto) gathered(int first) const {
    if constexpr (Threads::size == 1) {
      return (*this);
    } else {
      HouseholderVector<T, N, Thread> whole;
      n.each_from(first, [&](int i) {
        whole.at[i] = Threads::broadcast(at[i / Threads::size], i % Threads::size);
      });
      return whole;
    }
  }

  // Reflects the columns of x from `first_column` on.
  template <class Matrix>
  INLINE void apply_left(int first, T tau, Matrix& x, int first_column) const {
    x.columns.each_from(first_column, [&](int j) {
      T sum{};
      slots_from(first, [&](int r) { sum = add_product(sum, conjugate(at[r]), x.at[r][j]); });
      const T y = multiply(tau, Threads::sum(sum));
      slots_from(first, [&](int r) { x.at[r][j] = subtract_product(x.at[r][j], at[r], y); });
    });
  }

  // Reflects the rows of x from `first_row` on, and maybe a few before. v must be `gathered`.
  template <class Matrix>
  INLINE void apply_right(int first, T tau, Matrix& x, int first_row) const {
    static_assert(Threads::size == 1);
    x.slots_from(first_row, [&](int r) {
      T sum{};
      slots_from(first, [&](int j) { sum = add_product(sum, x.at[r][j], at[j]); });
      const T y = multiply(tau, sum);
      slots_from(first,
                 [&](int j) { x.at[r][j] = subtract_product(x.at[r][j], y, conjugate(at[j])); });
    });
  }
};

// Zeroes the slots past the last row, in which other routines may have left anything.
template <class T, int Rows, int Columns, class Threads>
INLINE void clear_padding(Fragment<T, Rows, Columns, Threads>& x) {
  x.each_index([&](int r, int j) { x.at[r][j] = choose(x.holds(r), x.at[r][j], T{}); });
}

// A thread's rows as real ones, with the imaginary parts in rows of their own, for real rotations.
template <class T, int Slots, int Columns>
struct RealRows {
  static constexpr int parts = 1 + is_complex<T>;
  RealOf<T> at[Slots * parts * Columns];

  template <class Matrix>
  INLINE explicit RealRows(const Matrix& x) {
    x.each_index([&](int r, int j) {
      if (j >= Columns) return;
      at[r * parts * Columns + j] = real_part(x.at[r][j]);
      if constexpr (is_complex<T>) at[(r * parts + 1) * Columns + j] = x.at[r][j].im;
    });
  }

  // It has no rows unless they are `wanted`.
  INLINE View<RealOf<T>> view(bool wanted) {
    return {at, wanted * Slots * parts, Columns, Columns, 1};
  }

  template <class Matrix>
  INLINE void copy_to(Matrix& x) const {
    x.each_index([&](int r, int j) {
      if (j >= Columns) return;
      x.at[r][j] = from_real<T>(at[r * parts * Columns + j]);
      if constexpr (is_complex<T>) x.at[r][j].im = at[(r * parts + 1) * Columns + j];
    });
  }
};

}  // namespace xla_linalg
