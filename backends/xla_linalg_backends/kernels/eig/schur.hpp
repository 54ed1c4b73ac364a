// The shifted QR iteration on a Hessenberg matrix: Francis's double shift for a real one, and a
// single shift for a complex one. See Golub and Van Loan, Matrix Computations, section 7.5.
#pragma once

#include "../thread_warp/reflector.hpp"
#include "indexing.hpp"
#include "two_by_two.hpp"

namespace xla_linalg::eig {

// A reflector of three entries, or of two if they are complex. It is the identity if all are zero.
template <class T>
struct ShortReflector {
  T tau, second, third;
  RealOf<T> beta;

  static INLINE ShortReflector of(T x0, T x1, T x2) {
    IntOf<T> bits = max(exponent_bits(x0), exponent_bits(x1));
    if constexpr (!is_complex<T>) bits = max(bits, exponent_bits(x2));
    const auto factor = Scaling<RealOf<T>>(bits).factor;
    auto tail = squared_modulus(scale(x1, factor));
    if constexpr (!is_complex<T>) tail = fma(x2 * factor, x2 * factor, tail);
    const auto reflector = Reflector<T>::of(x0, tail, factor);
    return {reflector.tau, reflector.entry(x1), reflector.entry(x2), reflector.beta};
  }

  INLINE ShortReflector adjoint() const { return {conjugate(tau), second, third, beta}; }
  INLINE ShortReflector transposed() const { return {tau, conjugate(second), third, beta}; }

  // Where there is no third entry, x2 may be x1 again.
  INLINE void apply(T& x0, T& x1, T& x2) const {
    const T old0 = x0, old1 = x1;
    T sum = add_product(old0, conjugate(second), old1);
    if constexpr (!is_complex<T>) sum = fma(third, x2, sum);
    if constexpr (!is_complex<T>) x2 = fma(-third, tau * sum, x2);
    x1 = subtract_product(old1, second, multiply(tau, sum));
    x0 = subtract_product(old0, tau, sum);
  }
};

// Each step is collective, and runs between barriers. If z has no rows, only the blocks on the
// diagonal of h come out right.
template <class T, class Threads>
struct Schur {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  using Bool = BoolOf<T>;
  using Value = ComplexOf<T>;

  View<T> h, z;
  Real noise;  // the size of the rounding errors in h

  // Leaves h triangular, but for 2 x 2 blocks if it is real. Returns whether it converged.
  INLINE Bool iterate() const {
    const int n = h.rows;
    ActiveBlock block{0, n - 1};
    Int stalled = 0;  // sweeps since the block shrank. A graded one does so at its top.
    int end = n;      // No block of the matrices in lockstep reaches this row.
    for (int sweeps = 0;; ++sweeps) {
      deflate(block.last, end, stalled);
      const ActiveBlock next = last_block(end);
      stalled = choose(next.first == block.first && next.last == block.last, stalled + 1, Int(0));
      block = next;
      if (sweeps == most_sweeps * max(n, 10) || !Threads::any_in_lockstep(block.last > 0)) break;
      while (end > 1 && !Threads::any_in_lockstep(block.last == end - 1)) --end;
      sweep(block, end, shift(block, end, stalled, sweeps));
    }
    // A matrix that has failed is made triangular too, since the later steps rely on that form.
    Threads::sync();
    Threads::each(1, end, [&](int k) { store_if(block.last > 0, h(k, k - 1), T{}); });
    Threads::sync();
    return block.last == 0;
  }

  // Reads the eigenvalues, and splits each 2 x 2 block in which they are real. A conjugate pair has
  // the positive imaginary part first.
  INLINE void finish(Value* values) const {
    Threads::each(0, h.rows, [&](int k) { values[k] = as_complex(h(k, k)); });
    Threads::sync();
    if constexpr (!is_complex<T>) {
      for (int k = 0; k + 1 < h.rows; ++k) {
        const Bool coupled = h(k + 1, k) != 0;
        if (!Threads::any_in_lockstep(coupled)) continue;
        const TwoByTwo<T> block(h(k, k), h(k, k + 1), h(k + 1, k), h(k + 1, k + 1));
        if (Threads::rank() == 0) {
          store_if(coupled, values[k], block.farther);
          store_if(coupled, values[k + 1], block.nearer);
        }
        const Bool splits = coupled && block.offset.im == 0;
        if (z.rows > 0 && Threads::any_in_lockstep(splits)) split(k, block, splits);
      }
      Threads::sync();
    }
  }

  // Gives each block of a conjugate pair equal entries on its diagonal, as LAPACK's real form has.
  // Rounding may make the pair real, so `finish` must follow.
  INLINE void standardize_pairs() const {
    for (int k = 0; k + 1 < h.rows; ++k) {
      const Real gap = h(k, k) - h(k + 1, k + 1), sum = h(k, k + 1) + h(k + 1, k);
      const TwoByTwo<T> block(h(k, k), h(k, k + 1), h(k + 1, k), h(k + 1, k + 1));
      const Bool wanted = block.offset.im != 0 && gap != 0;
      if (!Threads::any_in_lockstep(wanted)) continue;
      // The tangent of twice the angle is -gap / sum.
      const Real factor = Split<Real>(fabs(gap) + fabs(sum)).factor;
      const Real x = fabs(sum) * factor, y = choose(sum < 0, gap, -gap) * factor;
      turn(k, x + sqrt(fma(x, x, y * y)), y, wanted);
      if (Threads::rank() == 0) {
        store_if(wanted, h(k, k), block.farther.re);
        store_if(wanted, h(k + 1, k + 1), block.farther.re);
      }
      Threads::sync();
    }
  }

 private:
  static constexpr int shifts = is_complex<T> ? 1 : 2;
  static constexpr int most_sweeps = 30;  // for each row
  static constexpr int sweeps_until_stalled = 6, sweeps_until_norm_test = 30,
                       exceptional_shift_period = 8;

  // The rows that a sweep works on. `last` is 0 if there are none.
  struct ActiveBlock {
    Int first, last;
  };

  // Zeroes the negligible entries of the subdiagonal. The test of Ahues and Tisseur keeps the
  // digits of small eigenvalues. If that stalls, what is below the noise goes too, and in the end
  // anything that backward stability allows.
  INLINE void deflate(Int last, int end, Int stalled) const {
    const Bool is_stalled = stalled >= sweeps_until_stalled;
    const Real floor = choose(stalled >= sweeps_until_norm_test, epsilon<Real>(),
                              choose(is_stalled, noise, tiny<Real>()));
    Threads::each(1, end, [&](int k) {
      const T top = h(k - 1, k - 1), bottom = h(k, k);
      const Real below = taxicab_norm(h(k, k - 1)), above = taxicab_norm(h(k - 1, k));
      const Real rounding = epsilon<Real>() * taxicab_norm(bottom);
      const Bool small = below <= fma(epsilon<Real>(), taxicab_norm(top), rounding);
      const Real gap = taxicab_norm(subtract(top, bottom));
      const Bool harmless = below * above <= rounding * gap;
      // A block of mere rounding errors may be defective, and would give parallel vectors.
      const Bool is_noise = below + above + gap <= noise * Real(4);
      const Bool negligible = below <= floor || is_noise || (small && (harmless || is_stalled));
      store_if(negligible && last >= k, h(k, k - 1), T{});
    });
    Threads::sync();
  }

  // Finds the last unreduced block that has more rows than a sweep has shifts.
  INLINE ActiveBlock last_block(int end) const {
    const auto coupled = [&](int k) { return !is_zero(h(k, k - 1)); };
    const Int last = maximum_over<Threads>(Int(0), shifts, end, [&](int k) {
      return choose(coupled(k) && coupled(k + 1 - shifts), Int(k), Int(0));
    });
    const Int first = maximum_over<Threads>(
        Int(0), 1, end, [&](int k) { return choose(!coupled(k) && last > k, Int(k), Int(0)); });
    return {first, last};
  }

  // Wilkinson's shift. A real matrix gets its conjugate too. Some matrices, such as permutations,
  // do not move under it, so now and then a stalled one gets a shift in an arbitrary direction.
  INLINE Value shift(const ActiveBlock& block, int end, Int stalled, int sweeps) const {
    const auto from_corner = [&](int up, int left) {
      return gather(block.last, shifts, end, [&](int k) { return h(k - up, k - left); });
    };
    const T corner = from_corner(0, 0), below = from_corner(0, 1);
    const Value usual = TwoByTwo<T>(from_corner(1, 1), from_corner(1, 0), below, corner).nearer;
    const Bool exceptional = (stalled & (exceptional_shift_period - 1)) == 0 && stalled > 0;
    if (!any(exceptional)) return usual;
    const Real reach = taxicab_norm(below) + taxicab_norm(from_corner(shifts - 1, shifts));
    const Value direction{Real(0.83f - 0.37f * (sweeps % 5)), Real(0.29f + 0.17f * (sweeps % 3))};
    return choose(exceptional, add_multiple(as_complex(corner), reach, direction), usual);
  }

  // A multiple of column k of h - shift, or for a real h of its product with h - conj(shift).
  INLINE void first_column(int k, Value shift, T (&x)[3]) const {
    if constexpr (is_complex<T>) {
      x[0] = subtract(h(k, k), shift);
      x[1] = h(k + 1, k);
    } else {
      const Real gap = h(k, k) - shift.re;
      const Real factor = Split<Real>(fabs(gap) + fabs(shift.im) + fabs(h(k + 1, k))).factor;
      const Real below = h(k + 1, k) * factor;
      x[0] = fma(below, h(k, k + 1), fma(gap * factor, gap, shift.im * factor * shift.im));
      x[1] = below * (gap + (h(k + 1, k + 1) - shift.re));
      x[2] = below * h(k + 2, k + 1);
    }
  }

  // Makes a bulge at the top of the block, and chases it out at the bottom.
  INLINE void sweep(const ActiveBlock& block, int end, Value shift) const {
    int begin = 0;
    while (begin < end && !Threads::any_in_lockstep(block.first == begin && block.last > 0))
      ++begin;
    const bool whole = z.rows > 0;
#pragma unroll 1
    for (int k = begin; k + 1 < end; ++k) {
      const Bool starts = block.first == k && block.last > k;
      const Bool chases = block.first < k && block.last > k;
      const bool has_third = shifts == 2 && k + 2 < end;
      T x[3] = {};
      if (Threads::any_in_lockstep(starts)) {
        first_column(k, shift, x);
        Threads::sync();
      }
      const int bulge = max(k - 1, 0);
      const auto entry = [&](int i) {
        const T made = choose(starts, x[i], T{});
        return any(chases) ? choose(chases, h(k + i, bulge), made) : made;
      };
      const auto reflector = ShortReflector<T>::of(entry(0), entry(1), has_third ? entry(2) : T{});
      transform(reflector, k, whole ? 0 : begin, whole ? h.rows : end);
      if (Threads::rank() == 0) {
        store_if(chases, h(k, bulge), T{reflector.beta});
        store_if(chases, h(k + 1, bulge), T{});
        if (has_third) store_if(chases, h(k + 2, bulge), T{});
      }
      Threads::sync();
    }
  }

  // The first vector of block k's basis becomes a multiple of (x, y).
  INLINE void turn(int k, T x, T y, Bool wanted) const {
    const auto reflector =
        ShortReflector<T>::of(choose(wanted, x, T{}), choose(wanted, y, T{}), T{});
    Threads::sync();
    transform(reflector, k, 0, h.rows);
    Threads::sync();
  }

  INLINE void split(int k, const TwoByTwo<T>& block, Bool wanted) const {
    turn(k, block.offset.re, h(k + 1, k), wanted);
    if (Threads::rank() == 0) {
      store_if(wanted, h(k, k), block.farther.re);
      store_if(wanted, h(k + 1, k), T{});
      store_if(wanted, h(k + 1, k + 1), block.nearer.re);
    }
    Threads::sync();
  }

  // Reflects the rows from k on, and after a barrier the columns, between `begin` and `end`.
  INLINE void transform(const ShortReflector<T>& reflector, int k, int begin, int end) const {
    const int third = min(k + 2, end - 1);
    const auto of_rows = reflector.adjoint(), of_columns = reflector.transposed();
    Threads::each(k, end, [&](int j) { of_rows.apply(h(k, j), h(k + 1, j), h(third, j)); });
    Threads::sync();
    Threads::each(begin, min(k + shifts + 2, end),
                  [&](int i) { of_columns.apply(h(i, k), h(i, k + 1), h(i, third)); });
    Threads::each(0, z.rows, [&](int i) { of_columns.apply(z(i, k), z(i, k + 1), z(i, third)); });
  }
};

}  // namespace xla_linalg::eig
