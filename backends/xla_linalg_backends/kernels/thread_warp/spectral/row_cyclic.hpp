// A matrix in registers, its rows distributed over the lanes of a group, and the reflectors that
// act on it.
#pragma once

#include "../reflector.hpp"
#include "../../group.hpp"
#include "normalization.hpp"
#include "../view.hpp"
#include "../../launch/tile.hpp"

namespace xla_linalg::row_cyclic {

// Every loop here unrolls, so that each index is a constant. Slots past the last row hold zeros.
template <int N, class Visit>
INLINE void from(int first, Visit visit) {
  Exactly<N>{}.each_from(first, visit);
}

// A vector of which every lane has all the entries, from some index on.
template <class T, int N>
struct Whole {
  T at[N];
};

template <class T, int Rows, int Columns, class Team>
struct Matrix {
  using Real = RealOf<T>;
  static constexpr int held = ceil_div(Rows, Team::size);

  T at[held][Columns];

  // Visits the slots in which some lane has a row from `first` on.
  template <class Visit>
  static INLINE void slots_from(int first, Visit visit) {
    from<held>(first / Team::size, visit);
  }

  template <class Visit>
  INLINE void each(Visit visit) {
    slots_from(0, [&](int r) {
      from<Columns>(0, [&](int j) { visit(Team::global_index(r), j, at[r][j]); });
    });
  }

  template <class Entry>
  INLINE void fill(Entry entry) {
    each([&](int i, int j, T& x) { x = i < Rows ? entry(i, j) : T{}; });
  }

  INLINE void set_identity() {
    fill([](int i, int j) { return choose(i == j, T{1}, T{}); });
  }

  // Collective, as is the next.
  INLINE Normalization<T> normalize() {
    int bits = 0;
    each([&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
    const auto normalization = Normalization<T>::for_exponent(Team::maximum(bits));
    each([&](int, int, T& x) { x = normalization.applied_to(x); });
    return normalization;
  }

  INLINE T entry(int i, int j) const {
    return Team::broadcast(at[i / Team::size][j], i % Team::size);
  }

  // Multiplies the rows from `first_row` on, and maybe a few before, by I - tau v v^H. Columns past
  // the end of v stay as they are.
  template <int Size>
  INLINE void reflect(int first_row, const Whole<T, Size>& v, int first, T tau) {
    slots_from(first_row, [&](int r) {
      const T y = multiply(tau, product(r, v, first));
      from<Size>(first,
                 [&](int j) { at[r][j] = subtract_product(at[r][j], y, conjugate(v.at[j])); });
    });
  }

  template <int Size>
  INLINE T product(int r, const Whole<T, Size>& v, int first) const {
    T sum{};
    from<Size>(first, [&](int j) { sum = add_product(sum, at[r][j], v.at[j]); });
    return sum;
  }
};

// A column, distributed as a matrix's rows are.
template <class T, int Rows, class Team>
struct Column {
  T at[ceil_div(Rows, Team::size)];

  // Collective, as are the others. Becomes v for column k of a matrix, from row `first` down.
  template <class Source>
  INLINE Reflector<T> make(const Source& a, int k, int first) {
    const auto reflector =
        Reflector<T>::template of_column<Team>(a.entry(first, k), [&](auto visit) {
          a.slots_from(first + 1, [&](int r) {
            visit(choose(Team::global_index(r) > first, a.at[r][k], T{}));
          });
        });
    a.slots_from(first, [&](int r) {
      const int i = Team::global_index(r);
      at[r] = choose(i > first, reflector.entry(a.at[r][k]), choose(i == first, T{1}, T{}));
    });
    return reflector;
  }

  // Multiplies a matrix's columns from `first_column` on by I - tau v v^H.
  template <int Columns>
  INLINE void apply(Matrix<T, Rows, Columns, Team>& x, int first, int first_column, T tau) const {
    from<Columns>(first_column, [&](int j) {
      T sum{};
      x.slots_from(first, [&](int r) { sum = add_product(sum, conjugate(at[r]), x.at[r][j]); });
      const T y = multiply(tau, Team::sum(sum));
      x.slots_from(first, [&](int r) { x.at[r][j] = subtract_product(x.at[r][j], at[r], y); });
    });
  }

  INLINE Whole<T, Rows> gathered(int first) const {
    Whole<T, Rows> whole;
    from<Rows>(first,
               [&](int i) { whole.at[i] = Team::broadcast(at[i / Team::size], i % Team::size); });
    return whole;
  }
};

// A lane's rows as real ones, with imaginary parts in rows of their own, for a QR iteration.
template <class T, int Held, int Columns>
struct RealRows {
  static constexpr int parts = 1 + is_complex<T>, count = Held * parts;
  RealOf<T> at[count * Columns];

  template <class Matrix>
  INLINE View<RealOf<T>> take(const Matrix& x) {
    from<Held>(0, [&](int r) {
      from<Columns>(0, [&](int j) {
        at[r * parts * Columns + j] = real_part(x.at[r][j]);
        if constexpr (is_complex<T>) at[(r * parts + 1) * Columns + j] = x.at[r][j].im;
      });
    });
    return {at, count, Columns, Columns, 1};
  }

  template <class Matrix>
  INLINE void give_back(Matrix& x) const {
    from<Held>(0, [&](int r) {
      from<Columns>(0, [&](int j) {
        x.at[r][j] = T{at[r * parts * Columns + j]};
        if constexpr (is_complex<T>) x.at[r][j].im = at[(r * parts + 1) * Columns + j];
      });
    });
  }
};

}  // namespace xla_linalg::row_cyclic
