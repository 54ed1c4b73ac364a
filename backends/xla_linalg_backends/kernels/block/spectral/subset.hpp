// A few eigenvalues of a tridiagonal matrix, and their vectors. The group is a whole block.
#pragma once

#include "../../spectral/sorting.hpp"
#include "bisection.hpp"

namespace xla_linalg::block {

// Each step is collective, and ends with a barrier.
template <class Workspace>
struct Subset {
  using T = typename Workspace::T;
  using Real = RealOf<T>;
  using Warp = Block::Warp;

  Real* values;
  View<T> vectors;

  // It allocates from a copy of the workspace, so the caller can use the same memory afterwards.
  INLINE Subset(Workspace workspace, const Row<Real>* rows, int n, int count, bool with_vectors)
      : rows_(rows), n_(n), count_(count), pitch_(with_vectors * (n | 1)) {
    values = workspace.template allocate<Real>(count);
    vectors = {workspace.template allocate<T>(count * pitch_), n, count, 1, pitch_};
    downwards_ = workspace.template allocate<Real>(count * pitch_);
    upwards_ = workspace.template allocate<Real>(count * pitch_);
    const int bits = maximum_over<Block>(exponent_bits(Real(0x1p-30)), 0, n, [&](int i) {
      return max(exponent_bits(rows[i].d), exponent_bits(rows[i].e));
    });
    set_high_bits(size_, bits);
  }

  // A warp finds a value four bits at a time, by a Sturm count in each pair of lanes.
  INLINE void find_values(int first) const {
#pragma unroll 1
    for (int k = Block::warp_index(); k < count_; k += warps()) {
      Real below = size_ * -8, width = size_ * 16;
#pragma unroll 1
      for (int pass = 0; pass < (is_single<T> ? 8 : 15) && below + width / 2 != below; ++pass) {
        width *= Real(1) / 16;
        const Real x = fma(width, Real(warp::lane() / 2), below);
        const bool reaches = count_below(x) <= first + k;
        below = Warp::broadcast(x, Warp::maximum(reaches ? warp::lane() : 0));
      }
      if (warp::lane() == 0) values[k] = below;
    }
    Block::sync();
  }

  // Returns whether the vectors are orthonormal and have small residuals. In a tight cluster they
  // are not, and the caller must find them in another way.
  INLINE bool find_vectors() const {
    Block::each(0, count_, [&](int k) { solve_twisted(k); });
    Block::sync();
    bool failed = false;
#pragma unroll 1
    for (int k = 0; k < count_ && Block::warp_index() == 0; ++k) failed |= !orthonormalize(k);
    return !Block::any(failed);
  }

 private:
  const Row<Real>* rows_;
  int n_, count_, pitch_;
  Real *downwards_, *upwards_;  // the multipliers of each value. Its vector replaces the first.
  Real size_;                   // a power of two that is more than half of any entry

  // Collective in one warp. The lanes of a pair eliminate from the two ends, which halves the wait.
  INLINE int count_below(Real x) const {
    const int half = (n_ - 1) / 2, partner = warp::lane() ^ 1, is_upward = warp::lane() % 2;
    const int step = is_upward ? -1 : 1;
    SturmCount<Real> count;
    int i = is_upward * (n_ - 1);
    const auto coupling = [&] { return rows_[i - is_upward].e; };
    each_along(half, [&](int) { count.next(rows_[i].d - x, coupling()), i += step; });
    const Real taken = Warp::broadcast(count.above * count.multiplier, partner);
    const int others = warp::shuffle<32>(count.negative, partner);
    if (n_ % 2 == 0) count.next(rows_[i].d - x, coupling()), i += step;
    count.next(rows_[i].d - x - taken, 0);
    return others + count.negative;
  }

  static INLINE Real multiplier(Real coupling, Real pivot) {
    const Real least = unit_roundoff<Real>() * unit_roundoff<Real>();
    return coupling * reciprocal(copysign(max(fabs(pivot), least), pivot));
  }

  // Eliminates from both ends, towards the row where the last pivot is least (Fernando; Parlett
  // and Dhillon). The vector is about largest there.
  INLINE void solve_twisted(int k) const {
    Real *x = downwards_ + k * pitch_, *upwards = upwards_ + k * pitch_;
    const Real value = values[k];
    Real taken = 0;
#pragma unroll 2
    for (int i = 0; i < n_; ++i) {
      const Real next = multiplier(rows_[i].e, rows_[i].d - value - taken);
      x[i] = next, taken = rows_[i].e * next;
    }
    Real least = infinity<Real>();
    int twist = 0;
    taken = 0;
#pragma unroll 2
    for (int i = n_ - 1; i >= 0; --i) {
      const Real pivot = rows_[i].d - value - taken, coupling = i > 0 ? rows_[i - 1].e : 0;
      const Real last_pivot = fabs(fma(-coupling, x[max(i - 1, 0)], pivot));
      if (last_pivot < least) least = last_pivot, twist = i;
      const Real next = multiplier(coupling, pivot);
      upwards[i] = next, taken = coupling * next;
    }
    Real entry = x[twist] = 1;
#pragma unroll 2
    for (int i = twist - 1; i >= 0; --i) x[i] = entry *= -x[i];
    entry = 1;
#pragma unroll 2
    for (int i = twist + 1; i < n_; ++i) x[i] = entry *= -upwards[i];
  }

  // Collective in one warp. Removing what a vector has of its neighbours hardly changes its
  // residual, since their values are close if that is much.
  INLINE bool orthonormalize(int k) const {
    Real* x = downwards_ + k * pitch_;
    const auto dot = [&](const Real* y) {
      Real sum = 0;
      Warp::each(0, n_, [&](int i) { sum = fma(x[i], y[i], sum); });
      return Warp::sum(sum);
    };
    const Real before = dot(x);
#pragma unroll 1
    for (int j = 0; j < k; ++j) {
      const Real* y = downwards_ + j * pitch_;
      const Real along = dot(y);
      Warp::each(0, n_, [&](int i) { x[i] = fma(-along, y[i], x[i]); });
    }
    const Real after = dot(x), factor = 1 / sqrt(after);
    Warp::each(0, n_, [&](int i) { vectors(i, k) = from_real<T>(x[i] *= factor); });
    Warp::sync();
    Real squares = 0;
    Warp::each(0, n_, [&](int i) {
      Real residual = fma(rows_[i].d - values[k], x[i], rows_[i].e * x[min(i + 1, n_ - 1)]);
      if (i > 0) residual = fma(rows_[i - 1].e, x[i - 1], residual);
      squares = fma(residual, residual, squares);
    });
    const Real limit = size_ * unit_roundoff<Real>() * 16;
    const bool is_accurate = Warp::sum(squares) <= limit * limit * Real(n_);
    return is_accurate && after + after >= before && before < infinity<Real>();
  }
};

}  // namespace xla_linalg::block
