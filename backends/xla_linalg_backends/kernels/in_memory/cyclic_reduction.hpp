// A tridiagonal solve that is parallel in the rows, and pivots.
//
// Equations 2 i and 2 i + 1 tie the unknowns y_i = (x_{2i-1}, x_{2i}) to y_{i+1}. Two neighbouring
// pairs of equations are all that hold the y between them, so eliminating it there with partial
// pivoting leaves one pair. That is Gaussian elimination with the columns in another order.
#pragma once

#include "../spectral/grading.hpp"
#include "../spectral/normalization.hpp"
#include "../stream.hpp"
#include "tridiagonal_elimination.hpp"

namespace xla_linalg {

// A tridiagonal matrix. Each band gives its entries as a matrix of one row does.
template <class T, class Diagonal, class Below = Diagonal, class Above = Diagonal>
struct Bands {
  int n;
  Diagonal diagonal;
  Below below;
  Above above;

  struct Row {
    T left, own, right;
  };

  INLINE Row row(int i) const {
    Row x{T{}, diagonal(0, i), T{}};
    if (i > 0) x.left = below(0, i - 1);
    if (i < n - 1) x.right = above(0, i);
    return x;
  }

  // Says whether LAPACK's gtsv, which eliminates the columns in turn, meets a zero pivot.
  INLINE bool meets_zero() const {
    TridiagonalElimination<T> elimination{row(0).own, row(0).right};
    bool found = false;
    stream<true, 4>(
        1, n, 1, [&](int i) { return row(i); },
        [&](int, Row x) { found |= is_zero(elimination.next(x.left, x.own, x.right).upper[0]); });
    return found || is_zero(elimination.head);
  }
};

// What a thread has seen of a matrix and of its pivots.
template <class Real>
struct PivotCheck {
  // The greatest counts. If that is `strictly_dominant`, the matrix is regular (Taussky).
  enum Finding { weakly_dominant, strictly_dominant, not_dominant, zero_pivot, not_finite };

  Real least = infinity<Real>();  // of the pivots, each divided by the rows that it comes from
  Real largest_row = 0;
  int finding = weakly_dominant;

  INLINE void add(const PivotCheck& other) {
    least = min(least, other.least), largest_row = max(largest_row, other.largest_row);
    finding = max(finding, other.finding);
  }

  // `is_coupled` says that it has an entry for each neighbour.
  template <class Row>
  INLINE void add_row(const Row& row, bool is_coupled) {
    const Real own = largest_part(row.own),
               others = taxicab_norm(row.left) + taxicab_norm(row.right);
    const int weaker = own == others && is_coupled ? weakly_dominant : not_dominant;
    add({infinity<Real>(), own + others, own > others ? int(strictly_dominant) : weaker});
  }

  // With constant bands the rows' errors add up. In float32 they level off near this many.
  INLINE void add_pivot(Real size, Real rows) {
    const Real counted = is_single<Real> ? min(rows, Real(0x1p16)) : rows;
    add({size * rough_reciprocal(counted), 0, size == 0 ? zero_pivot : weakly_dominant});
  }

  // Collective in one warp.
  template <class Warp>
  INLINE PivotCheck of_warp() const {
    return {Warp::reduce(least, [](Real x, Real y) { return min(x, y); }),
            Warp::reduce(largest_row, [](Real x, Real y) { return max(x, y); }),
            Warp::maximum(finding)};
  }

  // Collective. Returns a failure code. A pivot of rounding size may be exactly zero in LAPACK's
  // order, as for a Neumann Laplacian, so one thread then tries that order.
  template <class Threads, class Matrix>
  INLINE int code(const Matrix& bands) const {
    const Real noise = of_warp<typename Threads::Warp>().largest_row * unit_roundoff<Real>();
    const bool is_finite = Threads::all(finding != not_finite);
    bool failed = Threads::any(finding >= zero_pivot);
    if (Threads::any_thread_in_lockstep(least <= noise)) {
      const bool is_doubtful = Threads::any(least <= noise),
                 has_strict = Threads::any(finding == strictly_dominant);
      const bool is_regular = Threads::all(finding <= strictly_dominant) && has_strict;
      const bool tries = is_doubtful && !is_regular && !failed && Threads::rank() == 0;
      failed |= Threads::any(tries && bands.meets_zero());
    }
    return is_finite ? failed : bands.n + 1;
  }
};

// It works on a run of pairs, which may be a whole system. Its public steps are collective, and end
// with a barrier.
template <class T, class Threads>
struct CyclicReduction {
  using Real = RealOf<T>;

  // The coefficients of the y that is eliminated, of that to its left and of that to its right,
  // and then the right-hand side.
  enum { middle = 0, left = 2, right = 4, side = 6, width = 7 };
  struct Equation {
    T at[width];
  };

  int pairs;
  Equation* equations;  // 2 (pairs + 1). In the end, the sides of pair i are y_i.
  PivotCheck<Real> check;

  INLINE CyclicReduction(int count, void* memory, int rows_of_a_pair = 2)
      : pairs(count), equations(static_cast<Equation*>(memory)), rows_of_a_pair_(rows_of_a_pair) {}

  INLINE Equation* pair(int i) const { return equations + 2 * Index(i); }
  INLINE T solution(int i) const { return equations[i + 1].at[side]; }

  // Takes the equations from an even row on.
  template <class Matrix, class Side>
  INLINE void load(const Matrix& bands, Side b, int first) {
    FiniteCheck<T> finite;
    Threads::each(0, 2 * pairs, [&](int k) {
      const int i = first + k;
      const auto row = bands.row(min(i, bands.n - 1));
      T l = row.left, d = row.own, u = row.right, own_side{};
      finite.add(l), finite.add(d), finite.add(u);
      check.add_row(row, (i == 0 || !is_zero(l)) && (i >= bands.n - 1 || !is_zero(u)));
      if (i < bands.n) {
        own_side = b(i);
      } else {  // An odd system gets the equation x_n = 0, at the scale of its last.
        d = choose(taxicab_norm(l) > taxicab_norm(d), l, d), l = T{};
      }
      const bool is_odd = k % 2;
      equations[k] = {{T{}, T{}, choose(is_odd, T{}, l), choose(is_odd, l, d), choose(is_odd, d, u),
                       choose(is_odd, u, T{}), own_side}};
    });
    if (!finite.passed()) check.finding = check.not_finite;
    Threads::sync();
  }

  // The first pair then ties the first y to the last.
  INLINE void reduce() {
#pragma unroll 1
    for (step_ = 1; step_ < pairs; step_ *= 2) {
      each_at(step_, [&](int i) { note(merge(pair(i - step_), pair(i)), 2 * step_); });
    }
  }

  // Finds the other y from those two.
  INLINE void substitute() {
#pragma unroll 1
    for (step_ /= 2; step_ > 0; step_ /= 2) {
      each_at(step_,
              [&](int i) { substitute(pair(i), pair(i - step_), pair(min(i + step_, pairs))); });
    }
  }

  // For a whole system.
  INLINE void solve() {
    reduce();
    if (Threads::rank() == 0) note(solve_ends(), step_);
    Threads::sync();
    substitute();
  }

 private:
  Real rows_of_a_pair_;  // in the first system, if this one is what is left of it
  int step_ = 1;         // between the pairs that are left

  INLINE void note(Real pivot, int merged) {
    check.add_pivot(pivot, Real(merged) * rows_of_a_pair_);
  }

  // Visits the odd multiples of a step.
  template <class Visit>
  INLINE void each_at(int step, Visit visit) const {
    Threads::each(0, (pairs + step - 1) / (2 * step), [&](int k) { visit((2 * k + 1) * step); });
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
    Equation *first = pair(0), *last = pair(pairs);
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
