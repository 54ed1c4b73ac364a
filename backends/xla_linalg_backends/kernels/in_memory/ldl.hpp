// Bunch and Kaufman's factorisation of a Hermitian matrix, in the form of LAPACK's hetrf for the
// lower triangle, and the solve with it.
//
// Each step takes one column, and a 2x2 pivot takes two steps. So matrices stay in lockstep.
#pragma once

#include "pivoting.hpp"

namespace xla_linalg {

// The block of D that starts at row k, as size [[first, conj(below)], [below, last]].
template <class T>
struct PivotBlock {
  using Real = RealOf<T>;
  Real size, first, last, inverse_determinant;
  T below;
  BoolOf<T> is_singular;

  INLINE PivotBlock(View<T> a, int k, BoolOf<T> is_pair) {
    const int next = min(k + 1, a.rows - 1);
    size = choose(is_pair, taxicab_norm(a(next, k)), real_part(a(k, k)));
    is_singular = size == 0;
    size = choose(is_singular, Real(1), size);
    first = choose(is_pair, real_part(a(k, k)) / size, Real(1));
    last = choose(is_pair, real_part(a(next, next)) / size, Real(1));
    below = choose(is_pair, quotient(a(next, k), size), T{});
    const Real determinant = fma(first, last, -squared_modulus(below));
    is_singular = is_singular || determinant == 0;
    inverse_determinant = Real(1) / determinant;
  }

  // Multiplies (x, y) by its inverse. Beside a 1x1 block, y must be finite.
  INLINE void solve(T& x, T& y) const {
    const T top = subtract_product(scale(x, last), conjugate(below), y);
    y = quotient(scale(subtract_product(scale(y, first), below, x), inverse_determinant), size);
    x = quotient(scale(top, inverse_determinant), size);
  }
};

// Its functions are collective, return a failure code, and end with a barrier.
template <class T, class Threads>
struct Ldl {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;

  View<T> a;
  Int* pivots;
  Real* sizes = nullptr;  // room for n in shared memory, if the matrix lies in global memory

  // `work` holds 2 n entries.
  INLINE Int factor(T* work) const {
    return factor(work, [&](int k) {
      Threads::each(k + 1, a.rows, [&](int i) {
        const T entry = a(i, k);
        const auto row = a.transposed()[i];
        each_along(i - k, [&](int step) {
          const int j = k + 1 + step;
          row[j] = subtract_product(row[j], entry, work[j]);
        });
        if constexpr (is_complex<T>) row[i].im = 0;
      });
    });
  }

  // `update(k)` subtracts column k times `work` from the triangle that is left, and keeps its
  // diagonal real. It must end with a barrier, unless each thread takes the rows that `each` gives
  // it.
  template <class Update>
  INLINE Int factor(T* work, Update update) const {
    const int n = a.rows;
    T *const multipliers = work, *const pending = work + n;  // Both are conjugated.
    const Bool is_finite = is_finite_up_to<Threads>(a, 0);
    Threads::each(0, n,
                  [&](int i) { a(i, i) = from_real<T>(real_part(a(i, i))), pending[i] = T{}; });
    Threads::sync();
    Bool is_second = false;
    Int pivot = 0;
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
      const Choice choice = exchange_for_pivot(k, !is_second);
      const Bool is_pair = choice.is_pair;
      pivot = choose(is_second, pivot, choose(is_pair, -(choice.row + 1), choice.row + 1));
      if (Threads::rank() == 0) pivots[k] = choose(is_finite, pivot, Int(k + 1));
      const PivotBlock<T> block(a, k, is_pair);
      Threads::each(k + 1, n, [&](int i) {
        T x = conjugate(a(i, k)), y = conjugate(a(i, k + 1));
        block.solve(x, y);
        multipliers[i] = choose(is_second, pending[i], choose(is_pair && i == k + 1, T{}, x));
        pending[i] = y;
      });
      Threads::sync();
      update(k);
      Threads::each(k + 1, n, [&](int i) {
        a(i, k) = choose(is_pair && i == k + 1, a(i, k), conjugate(multipliers[i]));
      });
      Threads::sync();
      is_second = is_pair;
    }
    return choose(is_finite, Int(0), Int(n + 1));
  }

  // Whether every 1x1 block of D is above this share of the greatest diagonal entry. A 2x2 block
  // cannot be singular.
  INLINE Bool has_pivots(Real share) const {
    Real least = infinity<Real>(), greatest = 0;
    each_along(a.rows, [&](int k) {
      const Real size = fabs(real_part(a(k, k)));
      least = choose(pivots[k] > 0 && size < least, size, least);
      greatest = choose(size > greatest, size, greatest);
    });
    return least > share * greatest;
  }

  // Overwrites x with the solution.
  INLINE Int solve(View<T> x) const {
    using Warp = typename Threads::Warp;
    const int n = a.rows;
    const Bool is_finite = is_finite_up_to<Threads>(a, 0), is_valid = has_valid_pivots();
    const auto of_l = [&](int i, int k, Bool is_pair) {
      return i == k + 1 ? choose(is_pair, T{}, a(i, k)) : a(i, k);
    };
    const auto exchange = [&](int k, Bool is_pair, Bool is_second) {
      const Int row = k + choose(is_pair, Int(1), Int(0));
      const Int other = choose(is_valid, max(pivots[k], -pivots[k]), Int(k + 1)) - 1;
      each_exchange(k, row, other, !is_second, [&](int p, int q, Bool mask) {
        Threads::each(0, x.columns, [&](int j) { swap_if(mask, x(p, j), x(q, j)); });
      });
      Threads::sync();
    };

    Int code = 0;
    each_step(is_valid, [&](int k, Bool is_pair, Bool is_second) {
      exchange(k, is_pair, is_second);
      Threads::each_entry(n - k - 1, x.columns, [&](int step, int j) {
        const int i = k + 1 + step;
        x(i, j) = subtract_product(x(i, j), of_l(i, k, is_pair), x(k, j));
      });
      Threads::sync();
    });
    each_step(is_valid, [&](int k, Bool is_pair, Bool is_second) {
      const PivotBlock<T> block(a, k, is_pair);
      const int next = min(k + 1, n - 1);
      code = choose(code == 0 && !is_second && block.is_singular, Int(k + 1), code);
      Threads::each(0, x.columns, [&](int j) {
        T top = x(k, j), bottom = choose(is_pair, x(next, j), T{});
        block.solve(top, bottom);
        x(k, j) = choose(is_second, x(k, j), top);
        x(next, j) = choose(is_pair, bottom, x(next, j));
      });
    });
    Threads::sync();
    Bool is_pair = false;
#pragma unroll 1
    for (int k = n - 1; k >= 0; --k) {
      const Bool is_second = is_valid && !is_pair && pivots[k] < 0;
#pragma unroll 1
      for (int j = Threads::warp_index(); j < x.columns; j += Threads::threads() / Warp::size) {
        T sum{};
        Warp::each(k + 1, n, [&](int i) {
          sum = subtract_product(sum, conjugate(of_l(i, k, is_pair)), x(i, j));
        });
        sum = Warp::sum(sum);
        if (Warp::rank() == 0) x(k, j) = add(x(k, j), sum);
      }
      Threads::sync();
      exchange(k, is_pair, is_second);
      is_pair = is_second;
    }
    return choose(is_valid, choose(is_finite, code, Int(n + 1)), Int(n + 3));
  }

 private:
  struct Choice {
    Int row;  // that has moved to the pivot's last row
    Bool is_pair;
  };

  // Each warp searches for itself, so a block first gathers what lies far apart.
  template <class Size>
  INLINE Largest<Real> largest(int begin, int end, Size size_of) const {
    if constexpr (Threads::is_block) {
      if (sizes) {
        Threads::sync();
        Threads::each(begin, end, [&](int i) { sizes[i] = size_of(i); });
        Threads::sync();
        return Largest<Real>::template of<Threads>(begin, end, [&](int i) { return sizes[i]; });
      }
    }
    return Largest<Real>::template of<Threads>(begin, end, size_of);
  }

  INLINE Choice exchange_for_pivot(int k, Bool wanted) const {
    const Real alpha = Real(0.6403882032022076);  // (1 + sqrt(17)) / 8 makes the growth least.
    const int n = a.rows;
    const Real head = fabs(real_part(a(k, k)));
    const auto column = largest(k + 1, n, [&](int i) { return taxicab_norm(a(i, k)); });
    wanted = wanted && head < alpha * column.size;
    if (!Threads::any_in_lockstep(wanted)) return {Int(k), false};

    Real in_row = 0, other_head = 0;
    each_value(column.index, wanted, k + 1, n, [&](int r, Bool mask) {
      const auto row = largest(
          k, n, [&](int j) { return j == r ? Real(0) : taxicab_norm(a(max(r, j), min(r, j))); });
      in_row = choose(mask, row.size, in_row);
      other_head = choose(mask, fabs(real_part(a(r, r))), other_head);
    });
    // The bound may underflow to zero.
    wanted = wanted && (head == 0 || head < alpha * column.size * (column.size / in_row));
    const Bool is_pair = wanted && other_head < alpha * in_row;
    Threads::sync();
    const Int last = k + choose(is_pair, Int(1), Int(0));
    each_exchange(k, last, column.index, wanted, [&](int p, int q, Bool mask) {
      Threads::each(k, n, [&](int i) {
        if (i == p) return swap_if(mask, a(p, p), a(q, q));
        T &x = a(max(i, p), min(i, p)), &y = i == q ? x : a(max(i, q), min(i, q));
        const bool crosses = p < i && i <= q;  // the diagonal
        const T old_x = x, old_y = y;
        x = choose(mask, conjugate_if(crosses, old_y), old_x);
        y = choose(mask, conjugate_if(crosses, old_x), old_y);
      });
    });
    Threads::sync();
    return {choose(wanted, column.index, Int(k)), is_pair};
  }

  // `row` is k or k + 1, and `other` is no less. The visit must not be collective.
  template <class Visit>
  INLINE void each_exchange(int k, Int row, Int other, Bool wanted, Visit visit) const {
    each_value(row, wanted && row != other, k, k + 2, [&](int p, Bool of_row) {
      each_value(other, of_row, p + 1, a.rows, [&](int q, Bool mask) {
        if (any(mask)) visit(p, q, mask);
      });
    });
  }

  // Calls `visit(k, is_pair, is_second)`: whether a 2x2 block starts at row k, or ends there.
  template <class Visit>
  INLINE void each_step(Bool has_pairs, Visit visit) const {
    Bool is_second = false;
#pragma unroll 1
    for (int k = 0; k < a.rows; ++k) {
      const Bool is_pair = has_pairs && !is_second && pivots[k] < 0;
      visit(k, is_pair, is_second);
      is_second = is_pair;
    }
  }

  INLINE Bool has_valid_pivots() const {
    const int n = a.rows;
    Bool is_valid = true;
    each_step(true, [&](int k, Bool is_pair, Bool is_second) {
      const Int pivot = pivots[k];
      const Bool as_pair = pivot < -(k + 1) && pivot >= -n && pivot == pivots[min(k + 1, n - 1)];
      is_valid = is_valid && (is_second || (is_pair && as_pair) || (pivot > k && pivot <= n));
    });
    return is_valid;
  }
};

}  // namespace xla_linalg
