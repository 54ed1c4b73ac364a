// Eigenvectors from a Schur form, a thread to a vector.
#pragma once

#include "packed_vector.hpp"

namespace xla_linalg::eig {

constexpr int spare_rows = 2;

// The Schur form t must have `spare_rows` more rows in memory. Its eigenvectors make an upper
// triangle, whose transpose then fits below the subdiagonal.
template <class T, class Threads>
struct Eigenvectors {
  using Real = RealOf<T>;
  using Bool = BoolOf<T>;
  using Value = ComplexOf<T>;

  View<T> t, z;
  const Value* values;
  Real noise;  // the size of the rounding errors in t

  // Replaces the Schur vectors z by packed unit eigenvectors. Collective, between barriers.
  INLINE void compute() const {
    const View<T> x = t.from(spare_rows, 0).transposed();
    Threads::each(0, t.rows, [&](int j) { substitute({x, values, j}); });
    Threads::sync();
    Threads::each(0, t.rows, [&](int i) { multiply_row(i, x); });
    Threads::sync();
    Threads::each(0, t.rows, [&](int j) { PackedVector<T>(z, values, j).normalize(); });
    Threads::sync();
  }

 private:
  // pivot x[i] = rhs
  struct Equation {
    Value pivot, rhs;
  };

  static INLINE Equation either(Bool condition, const Equation& a, const Equation& b) {
    return {choose(condition, a.pivot, b.pivot), choose(condition, a.rhs, b.rhs)};
  }

  // Solves (t - value) x = 0 from the bottom. No pivot is below `tiny`, and x is scaled down
  // whenever an entry passes 2^10, so no quotient comes near overflow.
  INLINE void substitute(const PackedVector<T>& x) const {
    if (!any(x.stored)) return;
    const int j = x.j;
    const Value value = values[j];
    // A smaller pivot would magnify rounding errors until a repeated zero had parallel vectors.
    const Real least_pivot = max(epsilon<Real>() * taxicab_norm(value), noise);

    Real last = 1;  // x[j], which is real
    Value before_last{};
    if constexpr (!is_complex<T>) {
      if (any(x.paired)) {
        const Value offset{(t(j - 1, j - 1) - t(j, j)) * Real(0.5), value.im};  // value - t(j, j)
        const Real factor = Split<Real>(taxicab_norm(offset) + fabs(t(j, j - 1))).factor;
        last = choose(x.paired, t(j, j - 1) * factor, last);
        before_last = scale(offset, factor);
      }
    }

    // Row i, with the entries from `known` on moved to the right.
    const auto row = [&](int i, int known) {
      Value sum = as_complex(scale(t(i, j), last));
#pragma unroll 2
      for (int k = known; k < j; ++k) sum = add_multiple(sum, t(i, k), x[k]);
      return Equation{subtract(as_complex(t(i, i)), value), negate(sum)};
    };

    // The pivot row of a 2 x 2 block waits a step, and has the block's lower unknown times `link`.
    Bool waits = false;
    Equation waiting{};
    Value link{};
    // Starting from the last row keeps a group's threads on the same one.
    for (int i = t.rows - 2; i >= 0; --i) {
      if (i >= j) continue;
      Equation equation = waiting;
      if (any(!waits)) equation = either(waits, waiting, row(i, i + 1));
      if constexpr (!is_complex<T>) {
        waits = i > 0 ? t(i, i - 1) != 0 : Bool(false);
        if (any(waits)) {
          waiting = row(i - 1, i + 1);
          equation = either(waits, eliminate(i, equation, waiting, link), equation);
        }
      }
      const Bool too_small = taxicab_norm(equation.pivot) < least_pivot;
      const Value pivot = choose(too_small, as_complex(least_pivot), equation.pivot);
      Value entry = Divisor<Value>::of(pivot).divide(equation.rhs);
      if (i == j - 1) entry = choose(x.paired, before_last, entry);

      const Bool too_large = taxicab_norm(entry) > Real(0x1p10);
      if (any(too_large)) {
        const Real factor = choose(too_large, Split<Value>(entry).factor, Real(1));
        Thread::each(i + 1, j, [&](int k) { x.set(k, scale(x[k], factor)); });
        last = last * factor;
        entry = scale(entry, factor);
        waiting.rhs = scale(waiting.rhs, factor);
      }
      x.set(i, entry);
      waiting.rhs = subtract_product(waiting.rhs, link, entry);
    }
    store_if(x.stored, x.columns(j, j), T{last});
  }

  // Gaussian elimination with row pivoting in the block that ends at row i. Returns the equation of
  // x[i], and leaves the pivot row in `upper` and `link`.
  INLINE Equation eliminate(int i, Equation lower, Equation& upper, Value& link) const {
    Value below = as_complex(t(i, i - 1));
    link = as_complex(t(i - 1, i));
    const Bool exchanged = taxicab_norm(below) > taxicab_norm(upper.pivot);
    swap_if(exchanged, upper.pivot, below);
    swap_if(exchanged, link, lower.pivot);
    swap_if(exchanged, upper.rhs, lower.rhs);
    const Value multiplier = Divisor<Value>::of(upper.pivot).divide(below);
    return {subtract_product(lower.pivot, multiplier, link),
            subtract_product(lower.rhs, multiplier, upper.rhs)};
  }

  // Row i of z x, in place.
  INLINE void multiply_row(int i, View<T> x) const {
    for (int j = t.rows - 1; j >= 0; --j) {
      T sum{};
#pragma unroll 4
      for (int k = 0; k <= j; ++k) sum = add_product(sum, z(i, k), x(k, j));
      z(i, j) = sum;
    }
  }
};

}  // namespace xla_linalg::eig
