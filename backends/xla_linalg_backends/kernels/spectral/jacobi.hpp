// Jacobi's method for a graded Hermitian matrix in memory.
//
// An entry counts as zero only beside its own two diagonal entries. Each eigenvalue of a definite
// D A D is then right to eps cond(A) of itself, whatever D is: Demmel and Veselic, "Jacobi's method
// is more accurate than QR" (1992). An indefinite matrix has no such bound, but keeps its digits
// far more often when the large rows go first, so they are sorted.
#pragma once

#include "grading.hpp"
#include "sorting.hpp"

namespace xla_linalg {

// It stores 1 - cosine. The cosine of a small angle would round to 1, and lengthen the vectors.
template <class T>
struct JacobiRotation {
  T sine;
  RealOf<T> versine;

  INLINE JacobiRotation conjugated() const { return {conjugate(sine), versine}; }

  INLINE void rotate(T& x, T& y) const {
    const T from_x = add_product(scale(x, versine), sine, y);
    y = add(y, add_product(scale(y, -versine), conjugate(sine), x));
    x = add(x, negate(from_x));
  }
};

// A step rotates each pair of rows p and q for which p + q = step (mod n). That is the cyclic order
// by rows, with each sweep begun before the last has ended.
template <class T, class Threads>
struct Jacobi {
  using Real = RealOf<T>;
  using Rotation = JacobiRotation<T>;

  View<T> a;            // n x n, both triangles, destroyed. 0 x n if the group has no matrix.
  View<T> vectors;      // n x n, or 0 x n if none are wanted
  Real* values;         // n, which end in rising order
  Rotation* rotations;  // n / 2 + 1
  IntOf<T>* pivots;     // n. They may lie over the rotations.

  // Collective, between barriers. Says whether it converged.
  INLINE BoolOf<T> solve() const {
    const int n = a.rows;
    const Real largest = find_row_scales<Threads>(a, values, n), factor = factor_for(largest);
    Threads::each_entry(n, n, [&](int i, int j) {
      a(i, j) = scale(a(i, j), factor);
      if (i < vectors.rows) vectors(i, j) = choose(i == j, T{1}, T{});
    });
    sort_vectors();
    swap_rows<Threads>(a, pivots, n);
    swap_rows<Threads>(a.transposed(), pivots, n);
    const BoolOf<T> converged = Threads::all(iterate(largest * factor));
    Threads::each(0, n, [&](int k) { values[k] = -real_part(a(k, k)); });
    sort_vectors();
    // Adding zero clears the sign of a zero, which a neighbour's rotation can change.
    Threads::each(0, n, [&](int k) { values[k] = -values[k] / factor + 0; });
    Threads::sync();
    return converged;
  }

  // The rest of these also serve grid/block_jacobi.hpp.
  static constexpr int most_sweeps = 50;
  static constexpr float epsilon = is_single<T> ? 0x1p-23f : 0x1p-52f;

  // Nothing is squared, so `a` is scaled as far up as its eigenvalues allow. That leaves the whole
  // exponent range to the small ones.
  static INLINE Real factor_for(Real largest) {
    using F = Format<Real>;
    constexpr int headroom = 12;
    const IntOf<T> bits = exponent_bits(largest) - ((F::bias - headroom) << F::shift);
    return Scaling<Real>(max(bits, IntOf<T>(0))).factor;
  }

  // If the small entries stall, they are judged by the norm, as backward stability allows.
  static INLINE Real floor_in(int sweep, Real largest) {
    return largest * Real(sweep < sweeps_until_stalled ? 0 : epsilon);
  }

  INLINE BoolOf<T> couples(int p, int q, Real floor) const {
    const Real top = real_part(a(p, p)), bottom = real_part(a(q, q));
    const Real negligible = Real(epsilon) * sqrt(fabs(top)) * sqrt(fabs(bottom));
    return largest_part(a(q, p)) > max(negligible, floor);
  }

  // A row that has no partner is paired with itself.
  struct Pairs {
    int n, step;

    INLINE int count() const { return min(n, (n - step % 2) / 2 + 1); }
    INLINE int first(int k) const { return step / 2 - k + (k > step / 2 ? n : 0); }
    INLINE int second(int k) const { return step - first(k) + (first(k) > step ? n : 0); }
  };

  // Makes the 2 x 2 block of rows p and q diagonal, and returns the rotation of its columns.
  // `moves`, if given, sums what each entry of the diagonal gains.
  INLINE Rotation annihilate(int p, int q, Real floor, Real* moves = nullptr) const {
    const Real top = real_part(a(p, p)), bottom = real_part(a(q, q));
    const T corner = a(q, p);
    const BoolOf<T> coupled = couples(p, q, floor);
    const Real gap = (bottom - top) * Real(0.5);
    const Real factor = Scaling<Real>(max(exponent_bits(gap), exponent_bits(corner))).factor;
    const Real x = gap * factor;
    const T y = scale(corner, factor);
    const Real radius = sqrt(fma(x, x, squared_modulus(y)));
    const Real divisor = choose(coupled, x + choose(x < 0, -radius, radius), Real(1));
    const T tangent = scale(choose(coupled, y, T{}), reciprocal(divisor));
    const Real shift = real_part(multiply(conjugate(tangent), corner));
    a(p, p) = T{top - shift};
    a(q, q) = T{bottom + shift};
    a(p, q) = a(q, p) = T{};
    if (moves) moves[p] = moves[p] - shift, moves[q] = moves[q] + shift;
    const Real cosine = reciprocal(sqrt(squared_modulus(tangent) + 1));
    const T sine = scale(tangent, cosine);
    return {sine, squared_modulus(sine) * reciprocal(cosine + 1)};
  }

  template <bool RotatesRows>
  static INLINE void rotate_block(View<T> x, int i, int j, int p, int q, Rotation of_rows,
                                  Rotation of_columns) {
    if (!any(!is_zero(of_rows.sine) || !is_zero(of_columns.sine))) return;
    T ip = x(i, p), iq = x(i, q), jp = x(j, p), jq = x(j, q);
    of_columns.rotate(ip, iq);
    of_columns.rotate(jp, jq);
    if constexpr (RotatesRows) {
      of_rows.rotate(ip, jp);
      of_rows.rotate(iq, jq);
    }
    x(i, p) = ip, x(i, q) = iq, x(j, p) = jp, x(j, q) = jq;
  }

 private:
  static constexpr int sweeps_until_stalled = 20;

  // By falling `values`.
  INLINE void sort_vectors() const {
    find_pivots<Threads>(values, a.rows, pivots, a.rows);
    swap_rows<Threads>(vectors.transposed(), pivots, a.rows);
  }

  // Says whether the entries that this thread looked at have converged.
  INLINE BoolOf<T> iterate(Real largest) const {
    BoolOf<T> rotated = false;
#pragma unroll 1
    for (int sweep = 0; sweep < most_sweeps; ++sweep) {
      const Real floor = floor_in(sweep, largest);
      rotated = false;
#pragma unroll 1
      for (int step = 0; step < a.columns; ++step) {
        const Pairs pairs{a.rows, step};
        Threads::each(0, pairs.count(), [&](int k) {
          const int p = pairs.first(k), q = pairs.second(k);
          const bool waits = p == q || (sweep == 0 && p + q > step);
          rotations[k] = waits ? Rotation{T{}, Real(0)} : annihilate(p, q, floor);
          rotated = rotated || !is_zero(rotations[k].sine);
        });
        Threads::sync();
        apply(pairs);
        Threads::sync();
      }
      if (sweep > 0 && !Threads::any_thread_in_lockstep(rotated)) break;
    }
    return !rotated;
  }

  // Rotates the other 2 x 2 blocks from both sides, and the vectors two rows at a time.
  INLINE void apply(const Pairs& pairs) const {
    const int count = pairs.count();
    Threads::each_entry(count, count, [&](int k, int l) {
      if (k == l) return;
      rotate_block<true>(a, pairs.first(k), pairs.second(k), pairs.first(l), pairs.second(l),
                         rotations[k].conjugated(), rotations[l]);
    });
    const int half = (vectors.rows + 1) / 2;
    Threads::each_entry(half, count, [&](int i, int l) {
      const int other = i + half < vectors.rows ? i + half : i;
      rotate_block<false>(vectors, i, other, pairs.first(l), pairs.second(l), rotations[l],
                          rotations[l]);
    });
  }
};

}  // namespace xla_linalg
