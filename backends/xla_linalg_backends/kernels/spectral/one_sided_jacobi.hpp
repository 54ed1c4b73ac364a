// Hestenes' method: rotates pairs of columns until all are orthogonal. It is slower than the QR
// iteration, but its errors are small beside each column and each row, whatever their sizes. See
// Demmel and Veselic, Jacobi's method is more accurate than QR (1992).
#pragma once

#include "../group.hpp"
#include "../thread_warp/view.hpp"
#include "normalization.hpp"

namespace xla_linalg {

// The rotations preserve left right^T. The norm of `left` must be near `working_scale`.
template <class T, class Threads>
struct OneSidedJacobi {
  using Real = RealOf<T>;
  static constexpr int most_sweeps = 60;

  View<T> left, right;

  // A column whose squared norm is less has lost digits to underflow, and counts as zero.
  static INLINE Real least_square() { return Real(is_single<T> ? 0x1p-100 : 0x1p-900); }

  // Collective, between barriers. Does nothing unless `wanted`, and says whether it converged.
  //
  // A column becomes zero as soon as `has_cancelled(k, norm)` says that it is rounding noise. What
  // is left of two large dependent columns would otherwise be mixed with a small independent one.
  template <class HasCancelled>
  INLINE bool run(bool wanted, HasCancelled has_cancelled) const {
    // In a round-robin, the pairs of a round share no column.
    const int n = left.columns, rounds = (n - 1) | 1;
#pragma unroll 1
    for (int sweep = 0; sweep < most_sweeps && warp::ballot(wanted); ++sweep) {
      bool unsettled = false;
#pragma unroll 1
      for (int round = 0; round < rounds; ++round) {
        Threads::each(n % 2, wanted * (rounds + 1) / 2, [&](int pair) {
          const int other = pair == 0 ? rounds : (round + rounds - pair) % rounds;
          unsettled |= orthogonalize((round + pair) % rounds, other, has_cancelled);
        });
        Threads::sync();
      }
      wanted = Threads::any(unsettled);
    }
    return !wanted;
  }

 private:
  // Says whether the two columns were further from orthogonal than their product's rounding.
  template <class HasCancelled>
  INLINE bool orthogonalize(int p, int q, HasCancelled has_cancelled) const {
    Real first = 0, second = 0;
    T product{};
#pragma unroll 2
    for (int i = 0; i < left.rows; ++i) {
      first += squared_modulus(left(i, p)), second += squared_modulus(left(i, q));
      product = add_product(product, conjugate(left(i, p)), left(i, q));
    }
    if (min(first, second) < least_square()) return false;
    first = sqrt(first), second = sqrt(second);
    const int noise = has_cancelled(p, first) ? p : has_cancelled(q, second) ? q : -1;
    if (noise >= 0) {
#pragma unroll 1
      for (int i = 0; i < left.rows; ++i) left(i, noise) = T{};
      return true;
    }
    const T cosine = scale(product, reciprocal(first * second));
    const Real overlap = sqrt(squared_modulus(cosine));
    if (overlap <= unit_roundoff<Real>()) return false;

    // The lesser of the two angles that will do, in terms that cannot overflow.
    const Real ratio = min(first, second) * reciprocal(max(first, second));
    const Real gap = (1 - ratio) * (1 + ratio), coupling = 2 * overlap * ratio;
    const Real divisor = gap + sqrt(fma(gap, gap, coupling * coupling));
    const T tangent = scale(cosine, (first < second ? 2 : -2) * ratio * reciprocal(divisor));
    const Real c = reciprocal_root(1 + squared_modulus(tangent));
    rotate(left, p, q, c, scale(tangent, c));
    rotate(right, p, q, c, conjugate(scale(tangent, c)));
    return overlap > Real(left.rows + 8) * unit_roundoff<Real>();
  }

  static INLINE void rotate(View<T> x, int p, int q, Real cosine, T sine) {
#pragma unroll 2
    for (int i = 0; i < x.rows; ++i) {
      const T first = x(i, p), second = x(i, q);
      x(i, p) = subtract_product(scale(first, cosine), conjugate(sine), second);
      x(i, q) = add_product(scale(second, cosine), sine, first);
    }
  }
};

}  // namespace xla_linalg
