// Sylvester equations, the root and the logarithm of complex upper triangular matrices. See Higham,
// Functions of Matrices, chapters 6 and 11. A matrix is anything with entries `x(i, j)`.
#pragma once

#include "numbers.hpp"
#include "indexing.hpp"

namespace xla_linalg::eig {

// Each routine is collective, runs between barriers, and returns whether the matrix failed.
template <class T, class Threads>
struct Triangular {
  static_assert(is_complex<T>);
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;

  // Replaces the m x n matrix y by the solution X of r X + X s = y, or if `Discrete` of
  // X - (r + d I) X (s + d I) = y. Then w gets X (s + d I), and otherwise it must be y. An
  // antidiagonal needs only those that are nearer the lower left corner.
  template <bool Discrete, class Left, class Right, class Matrix>
  static INLINE Bool sylvester(int m, int n, Left r, Right s, Matrix y, Matrix w, T d = {}) {
    Bool singular = false;
#pragma unroll 1
    for (int step = 0; step < m + n - 1; ++step) {
      Threads::each(max(0, step - m + 1), min(n, step + 1), [&](int j) {
        const int i = m - 1 - step + j;
        const T across = dot(0, j, [&](int k) { return y(i, k); }, [&](int k) { return s(k, j); });
        const T down =
            dot(i + 1, m, [&](int k) { return r(i, k); }, [&](int k) { return w(k, j); });
        const T left = r(i, i), right = s(j, j), first = Discrete ? one() : left;
        T pivot = add(left, right), known = negate(add(down, across));
        if constexpr (Discrete) {
          pivot = subtract_product(subtract_product(one(), d, d), d, pivot);
          pivot = subtract_product(pivot, left, right);
          known = add_product(down, add(left, d), across);
        }
        singular = singular || !(taxicab_norm(pivot) > taxicab_norm(first) * cancellation());
        const T entry = Divisor<T>::of(pivot).divide(add(y(i, j), known));
        y(i, j) = entry;
        if constexpr (Discrete) w(i, j) = add_product(across, entry, add(right, d));
      });
      Threads::sync();
    }
    return Threads::any(singular);
  }

  // Replaces the upper triangle of t by that of its principal root.
  template <class Matrix>
  static INLINE Bool root(int n, Matrix t) {
    const Int bits = maximum_over<Threads>(Int(0), 0, n, [&](int j) {
      Int most = 0;
      Thread::each(0, j + 1, [&](int i) { most = max(most, exponent_bits(t(i, j))); });
      return most;
    });
    Threads::sync();
    const Bool failed =
        root(n, t, epsilon<Real>() * Real(2 * n) / Scaling<Real>(bits).factor, true);
    return failed || bits == exponent_bits(infinity<Real>());
  }

  // Writes the upper triangle of `result`, and spoils t. Roots take t near the identity, where
  // Gauss's rule for log(I + D), the integral of (I + x D)^-1 D, is exact to rounding. The diagonal
  // of D is kept apart, since subtracting 1 from that of the last root would cancel.
  template <class Matrix, class Result>
  static INLINE Bool logarithm(int n, Matrix t, Result result, Bool wanted) {
    Bool failed = false;
    Threads::each(0, n, [&](int i) {
      failed = failed || !(taxicab_norm(t(i, i)) > 0);
      result(i, i) = subtract(t(i, i), one());
    });
    failed = Threads::any(failed);
    Threads::sync();
    Real factor = 1;
#pragma unroll 1
    for (int roots = 0;; ++roots) {
      const Int norm = maximum_over<Threads>(Int(0), 0, n, [&](int j) {
        Real sum = taxicab_norm(result(j, j));
        Thread::each(0, j, [&](int i) { sum += taxicab_norm(t(i, j)); });
        return exponent_bits(sum);
      });
      Threads::sync();
      Bool far = norm >= exponent_bits(Real(0.25));
      const Bool overflows = norm == exponent_bits(infinity<Real>());
      failed = failed || overflows || (far && Bool(roots == Format<Real>::bias));
      far = far && wanted && !failed;
      if (!Threads::any_in_lockstep(far)) break;
      const Bool has_none = root(n, t, Real(0), far);
      failed = failed || (has_none && far);
      Threads::each(0, n, [&](int i) {
        store_if(far, result(i, i), Divisor<T>::of(add(t(i, i), one())).divide(result(i, i)));
      });
      factor = choose(far, factor + factor, factor);
      Threads::sync();
    }
    Threads::each(0, n, [&](int i) { t(i, i) = result(i, i); });
    Threads::sync();
    Threads::each(0, n, [&](int j) { integrate_column(j, t, result, factor); });
    Threads::sync();
    return failed;
  }

 private:
  static INLINE T one() { return from_real<T>(Real(1)); }

  // A sum this far below its first term is all rounding.
  static INLINE Real cancellation() { return epsilon<Real>() * Real(8); }

  // From the last term, so that the threads are on the same one. Four sums hide their latency.
  template <class Left, class Right>
  static INLINE T dot(int begin, int end, Left left, Right right) {
    T by_re{}, by_im{};
#pragma unroll 4
    for (int k = end - 1; k >= begin; --k) {
      const T a = left(k), b = right(k);
      by_re = add_scaled(by_re, b, a.re);
      by_im = add_scaled(by_im, b, a.im);
    }
    return {by_re.re - by_im.im, by_re.im + by_im.re};
  }

  // A negative number has its root on the upper axis, whatever the sign of its zero.
  static INLINE T principal_root(T z) {
    const Real shrink = choose(taxicab_norm(z) > Real(0x1p100), Real(0.25), Real(1));
    const T either = square_root(scale(z, shrink * shrink));
    return scale(either, choose(z.re < 0 && z.im < 0, Real(-1), Real(1)) / shrink);
  }

  // Each superdiagonal follows from those below it (Björck and Hammarling). Between two zeros,
  // a coupling up to `noise` is rounding, and a larger one leaves the matrix without a root.
  template <class Matrix>
  static INLINE Bool root(int n, Matrix t, Real noise, Bool wanted) {
    Threads::each(0, n, [&](int i) { store_if(wanted, t(i, i), principal_root(t(i, i))); });
    Threads::sync();
    Bool failed = false;
#pragma unroll 1
    for (int offset = 1; offset < n; ++offset) {
      Threads::each(offset, n, [&](int j) {
        const int i = j - offset;
        const T known =
            dot(i + 1, j, [&](int k) { return t(i, k); }, [&](int k) { return t(k, j); });
        const T rest = subtract(t(i, j), known), pivot = add(t(i, i), t(j, j));
        failed = failed || (is_zero(pivot) && taxicab_norm(rest) > noise);
        store_if(wanted, t(i, j), quotient_or_zero(rest, pivot));
      });
      Threads::sync();
    }
    return Threads::any(failed);
  }

  struct Node {
    Real place, weight;
  };

  static constexpr int nodes = is_single<T> ? 4 : 8;

  // Of the Gauss-Legendre rule from 0 to 1. They come in pairs around the middle.
  static INLINE Node node(int k) {
    const auto pair = [&](double offset, double weight) {
      return Node{choose(k % 2 == 0, Real(0.5 - offset / 2), Real(0.5 + offset / 2)),
                  Real(weight / 2)};
    };
    if constexpr (is_single<T>) {
      if (k < 2) return pair(0.8611363115940526, 0.34785484513745385);
      return pair(0.33998104358485626, 0.6521451548625461);
    } else {
      if (k < 2) return pair(0.9602898564975363, 0.10122853629037626);
      if (k < 4) return pair(0.7966664774136267, 0.22238103445337448);
      if (k < 6) return pair(0.525532409916329, 0.31370664587788727);
      return pair(0.1834346424956498, 0.362683783378362);
    }
  }

  // Column j of (I + x D)^-1 D is kept in row j of d, left of the diagonal.
  template <class Matrix, class Result>
  static INLINE void integrate_column(int j, Matrix d, Result result, Real factor) {
    Thread::each(0, j + 1, [&](int i) { result(i, j) = T{}; });
#pragma unroll 1
    for (int number = 0; number < nodes; ++number) {
      const Node at = node(number);
      const auto solved = [&](int i, T rest) {
        const T pivot = add_scaled(one(), d(i, i), at.place);
        const T y = scale(multiply(rest, conjugate(pivot)), reciprocal(squared_modulus(pivot)));
        result(i, j) = add_scaled(result(i, j), y, at.weight * factor);
        return y;
      };
      const T last = solved(j, d(j, j));
#pragma unroll 1
      for (int i = j - 1; i >= 0; --i) {
        const T known =
            dot(i + 1, j, [&](int k) { return d(i, k); }, [&](int k) { return d(j, k); });
        d(j, i) = solved(i, add_scaled(d(i, j), add_product(known, d(i, j), last), -at.place));
      }
    }
  }
};

}  // namespace xla_linalg::eig
