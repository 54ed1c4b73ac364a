// A tridiagonal solve that is parallel in the rows, and pivots.
//
// Equations 2 i and 2 i + 1 tie the unknowns y_i = (x_{2i-1}, x_{2i}) to y_{i+1}. Two neighbouring
// pairs of equations are all that hold the y between them, so eliminating it there with partial
// pivoting leaves one pair. That is Gaussian elimination with the columns in another order.
#pragma once

#include "../spectral/normalization.hpp"
#include "pivoting.hpp"

namespace xla_linalg {

template <class T, class Threads>
struct CyclicReduction {
  using Real = RealOf<T>;

  // The coefficients of the y that is eliminated, of that to its left and of that to its right,
  // and then the right-hand side.
  enum { middle = 0, left = 2, right = 4, side = 6, width = 7 };
  struct Equation {
    T at[width];
  };

  int n;
  Equation* equations;  // 2 (pairs() + 1). In the end, the sides of pair i are y_i.

  INLINE int pairs() const { return (n + 1) / 2; }
  INLINE T solution(int i) const { return equations[i + 1].at[side]; }

  // Collective, and ends with a barrier. Returns a failure code.
  template <class Below, class Diagonal, class Above, class Side>
  INLINE int solve(Below below, Diagonal diagonal, Above above, Side b) const {
    FiniteCheck<T> finite;
    Real scale = 0;
    Threads::each(0, 2 * pairs(), [&](int i) {
      T l{}, d = from_real<T>(1), u{}, own_side{};  // An odd system gets the equation x_n = 0.
      if (i > 0 && i < n) l = below(i - 1);
      if (i < n) d = diagonal(i), own_side = b(i);
      if (i < n - 1) u = above(i);
      finite.add(l), finite.add(d), finite.add(u);
      scale = max(scale, taxicab_norm(l) + taxicab_norm(d) + taxicab_norm(u));
      const bool is_odd = i % 2;
      equations[i] = {{T{}, T{}, choose(is_odd, T{}, l), choose(is_odd, l, d), choose(is_odd, d, u),
                       choose(is_odd, u, T{}), own_side}};
    });
    Threads::sync();
    Real least = infinity<Real>();  // of the pivots
    int step = 1;
#pragma unroll 1
    for (; step < pairs(); step *= 2) {
      each_at(step, [&](int i) { least = min(least, merge(pair(i - step), pair(i))); });
    }
    if (Threads::rank() == 0) least = min(least, solve_ends());
    Threads::sync();
#pragma unroll 1
    for (step /= 2; step > 0; step /= 2) {
      each_at(step,
              [&](int i) { substitute(pair(i), pair(i - step), pair(min(i + step, pairs()))); });
    }
    // A pivot of rounding size may be exactly zero in LAPACK's order, as for a Neumann Laplacian.
    scale = Threads::Warp::reduce(scale, [](Real x, Real y) { return max(x, y); });
    const bool is_doubtful =
        Threads::any(least <= 2 * scale * sqrt(Real(n)) * unit_roundoff<Real>());
    const bool checks = is_doubtful && Threads::rank() == 0;
    const bool failed = Threads::any(least == 0 || (checks && meets_zero(below, diagonal, above)));
    return Threads::all(finite.passed()) ? failed : n + 1;
  }

 private:
  INLINE Equation* pair(int i) const { return equations + 2 * i; }

  // Says whether LAPACK's gtsv, which eliminates the columns in turn, meets a zero pivot.
  template <class Below, class Diagonal, class Above>
  INLINE bool meets_zero(Below below, Diagonal diagonal, Above above) const {
    T head = diagonal(0), beside = n > 1 ? above(0) : T{};
#pragma unroll 1
    for (int i = 0; i < n - 1; ++i) {
      T top[] = {head, beside, T{}};
      T bottom[] = {below(i), diagonal(i + 1), i < n - 2 ? above(i + 1) : T{}};
      const bool swaps = taxicab_norm(bottom[0]) > taxicab_norm(top[0]);
#pragma unroll
      for (int k = 0; k < 3; ++k) swap_if(swaps, top[k], bottom[k]);
      if (is_zero(top[0])) return true;
      const T multiplier = quotient(bottom[0], top[0]);
      head = add(bottom[1], negate(multiply(multiplier, top[1])));
      beside = add(bottom[2], negate(multiply(multiplier, top[2])));
    }
    return is_zero(head);
  }

  // Visits the odd multiples of a step.
  template <class Visit>
  INLINE void each_at(int step, Visit visit) const {
    Threads::each(0, (pairs() + step - 1) / (2 * step), [&](int k) { visit((2 * k + 1) * step); });
    Threads::sync();
  }

  // Makes the first two columns a triangle, and returns the size of the lesser pivot.
  template <int Count>
  static INLINE Real eliminate(Equation (&rows)[Count]) {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
#pragma unroll
      for (int i = k + 1; i < Count; ++i) {
        const bool is_larger = taxicab_norm(rows[i].at[k]) > taxicab_norm(rows[k].at[k]);
#pragma unroll
        for (int j = k; j < width; ++j) swap_if(is_larger, rows[k].at[j], rows[i].at[j]);
      }
      const auto divisor = Divisor<T>::of(rows[k].at[k]);
#pragma unroll
      for (int i = k + 1; i < Count; ++i) {
        const T multiplier = divisor.multiplier(rows[i].at[k], rows[k].at[k]);
#pragma unroll
        for (int j = k + 1; j < width; ++j) {
          rows[i].at[j] = subtract_product(rows[i].at[j], multiplier, rows[k].at[j]);
        }
      }
    }
    const Real first = taxicab_norm(rows[0].at[0]);  // After a zero, the second may be NaN.
    return first == 0 ? first : min(first, taxicab_norm(rows[1].at[1]));
  }

  // The first pair gets the equations that are left, and the second those of the pivots.
  static INLINE Real merge(Equation* first, Equation* second) {
    Equation rows[4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const T *x = first[i].at, *y = second[i].at;
      rows[i] = {{x[right], x[right + 1], x[left], x[left + 1], T{}, T{}, x[side]}};
      rows[i + 2] = {{y[left], y[left + 1], T{}, T{}, y[right], y[right + 1], y[side]}};
    }
    const Real least = eliminate(rows);
#pragma unroll
    for (int i = 0; i < 2; ++i) first[i] = rows[i + 2], second[i] = rows[i];
    return least;
  }

  // The last pair holds only the first and the last unknown.
  INLINE Real solve_ends() const {
    Equation rows[2], none[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const T* x = equations[i].at;
      rows[i] = {{x[left + 1], x[right], T{}, T{}, T{}, T{}, x[side]}};
    }
    const Real least = eliminate(rows);
    substitute(rows, none, none);
    Equation *first = pair(0), *last = pair(pairs());
    first[0].at[side] = T{}, first[1].at[side] = rows[0].at[side];
    last[0].at[side] = rows[1].at[side], last[1].at[side] = T{};
    return least;
  }

  static INLINE void substitute(Equation* own, const Equation* before, const Equation* after) {
    T y[2];
#pragma unroll
    for (int i = 1; i >= 0; --i) {
      const T* x = own[i].at;
      T sum = x[side];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        sum = subtract_product(sum, x[left + j], before[j].at[side]);
        sum = subtract_product(sum, x[right + j], after[j].at[side]);
      }
      if (i == 0) sum = subtract_product(sum, x[middle + 1], y[1]);
      y[i] = Divisor<T>::of(x[middle + i]).divide(sum);
    }
    own[0].at[side] = y[0], own[1].at[side] = y[1];
  }
};

}  // namespace xla_linalg
