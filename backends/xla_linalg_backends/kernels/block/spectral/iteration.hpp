// The QR iteration of a group. Its first warp works on the band, and the others rotate the vectors,
// a sweep behind. A group of one warp does both in turn.
#pragma once

#include "../../spectral/deflation.hpp"
#include "../../spectral/sorting.hpp"
#include "sweeps.hpp"

namespace xla_linalg::block {

// A tridiagonal matrix has one orthogonal factor, and a bidiagonal one has two.
template <class Workspace, int Factors>
struct QrIteration {
  using T = typename Workspace::T;
  using Real = RealOf<T>;
  using Threads = typename Workspace::Threads;
  using Warp = typename Threads::Warp;

  Row<Real>* rows;
  int n;
  int* order;  // of the rows, once sorted

  INLINE QrIteration(Workspace& workspace, Row<Real>* band, int size)
      : rows(band),
        n(size),
        order(workspace.template allocate<int>(n)),
        spans_(workspace.template allocate<Span>(2)),
        rotations_(workspace.template allocate<Givens<Real>>(2 * Factors * n)) {}

  // Collective, between barriers. Returns whether it converged.
  template <class Deflation = TridiagonalDeflation<Real>>
  INLINE bool run(View<T> left, View<T> right, Deflation deflation = {}) const {
    multiply(working_scale<Real>());
    const bool converged = iterate(left, right, deflation);
    multiply(1 / working_scale<Real>());
    return converged;
  }

  // Collective, and ends with a barrier. Fills `order`, by rising `key(d)`.
  template <class Key>
  INLINE void sort(Key key) const {
    argsort<Threads>([&](int k) { return key(rows[k].d); }, order, n);
  }

  INLINE Real diagonal(int k) const { return rows[k].d; }

  template <class Visit>
  INLINE void each_off_diagonal(Visit visit) const {
#pragma unroll 1
    for (int k = 0; k + 1 < n; ++k) visit(k, rows[k].e);
  }

 private:
  struct alignas(8) Span {
    int first, last;
  };

  Span* spans_;
  Givens<Real>* rotations_;  // for two sweeps

  // Collective, and ends with a barrier.
  INLINE void multiply(Real factor) const {
    Threads::each(0, n, [&](int k) { rows[k] = {rows[k].d * factor, rows[k].e * factor}; });
    Threads::sync();
  }

  template <class Deflation>
  INLINE bool iterate(View<T> left, View<T> right, Deflation& deflation) const {
    const int band_threads = Threads::has_several_warps() ? 32 : 0;
#pragma unroll 1
    for (int sweeps = 0;; ++sweeps) {
      Givens<Real>* rotations = rotations_ + sweeps % 2 * Factors * n;
      if (!Threads::is_block || Threads::rank() < 32) {
        if (sweeps == sweeps_until_stalled * n)
          deflation.raise_floor(unit_roundoff<Real>() * largest());
        sweep(deflation, spans_[sweeps % 2], rotations);
      }
      Threads::sync();
      const Span span = spans_[sweeps % 2];
      if (sweeps == most_sweeps * n || !warp::ballot(span.last > 0)) return span.last == 0;
      if (Threads::rank() < band_threads || span.last == 0) continue;
#pragma unroll 1
      for (int i = Threads::rank() - band_threads; i < left.rows + (Factors - 1) * right.rows;
           i += Threads::threads() - band_threads) {
        const bool on_left = Factors == 1 || i < left.rows;
        rotate_row(on_left ? &left(i, 0) : &right(i - left.rows, 0),
                   on_left ? left.across : right.across, on_left ? rotations : rotations + n, span);
      }
    }
  }

  // Collective in the first warp, as are the next two.
  template <class Deflation>
  INLINE void sweep(Deflation& deflation, Span& span, Givens<Real>* rotations) const {
    if constexpr (Factors == 2) {
      if (warp::ballot(deflation.ordinary_from > 0)) {
        Warp::sync();
        if (Warp::rank() == 0) deflation.estimate_conditions(*this);
        Warp::sync();
        deflation.ordinary_from = Warp::broadcast(deflation.ordinary_from, 0);
      }
    }
    const ActiveBlock<Real> block = deflate(deflation);
    Warp::sync();
    if (Warp::rank() != 0) return;
    span = {block.first, block.last};
    if (block.last == 0) return;
    if constexpr (Factors == 1) {
      tridiagonal_sweep(rows, block, rotations);
    } else if (deflation.allows_shift(block.first)) {
      shifted_sweep(rows, block, rotations, rotations + n);
    } else {
      zero_shift_sweep(rows, block, rotations, rotations + n);
    }
  }

  // Zeroes the entries of e that are negligible. A lane reads only those that it writes.
  template <class Deflation>
  INLINE ActiveBlock<Real> deflate(const Deflation& deflation) const {
    int first = 0, last = 0;
#pragma unroll 1
    for (int k = Warp::rank(); k + 1 < n; k += Warp::size) {
      if (deflation.keeps(k, rows[k].d, rows[k].e, rows[k + 1].d)) {
        last = k + 1;
      } else {
        rows[k].e = 0;
      }
    }
    last = Warp::maximum(last);
#pragma unroll 1
    for (int k = Warp::rank(); k < last; k += Warp::size) first = rows[k].e == 0 ? k + 1 : first;
    first = Warp::maximum(first);
    Warp::sync();
    const Row<Real> top = rows[max(last - 1, 0)];
    return {first, last, top.d, top.e, rows[last].d};
  }

  // The leading bits are enough, and order as the numbers do.
  INLINE Real largest() const {
    int bits = 0;
#pragma unroll 1
    for (int k = Warp::rank(); k < n; k += Warp::size) {
      bits = max(bits, high_bits(max(fabs(rows[k].d), fabs(rows[k].e))));
    }
    Real size;
    set_high_bits(size, Warp::maximum(bits));
    return size;
  }

  static INLINE void rotate_row(T* row, int step, const Givens<Real>* rotations, Span span) {
    T carried = row[span.first * step];
    stream_entries<T, Workspace::resident>(
        span.first, span.last, 1, [&](int k) { return row[(k + 1) * step]; },
        [&](int k) { return rotations[k]; },
        [&](int k, T next, Givens<Real> rotation) {
          row[k * step] = add_scaled(scale(next, rotation.sine), carried, rotation.cosine);
          carried = add_scaled(scale(next, rotation.cosine), carried, -rotation.sine);
        });
    row[span.last * step] = carried;
  }
};

}  // namespace xla_linalg::block
