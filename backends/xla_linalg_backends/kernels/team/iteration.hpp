// The QR iteration of a team. Its first warp works on the band, and the others turn the vectors,
// a sweep behind. A team of one warp does both in turn.
#pragma once

#include "place.hpp"
#include "sweeps.hpp"

namespace xla_linalg::team {

// A tridiagonal matrix has one side of vectors, and a bidiagonal one has two.
template <class Place, int Sides>
struct Iteration {
  using T = typename Place::T;
  using Real = RealOf<T>;
  using Threads = typename Place::Threads;
  using Warp = typename Threads::Warp;

  Row<Real>* rows;
  int n;
  int* order;  // of the rows, once sorted

  INLINE Iteration(Place& place, Row<Real>* band, int size)
      : rows(band),
        n(size),
        order(place.template new_vector<int>(n)),
        spans_(place.template new_vector<Span>(2)),
        turns_(place.template new_vector<Turn<Real>>(2 * Sides * n)) {}

  // Collective, between barriers. Returns whether it converged.
  INLINE bool run(View<T> left, View<T> right) const {
    const int leaders = Threads::has_several_warps() ? 32 : 0;
    Deflation<Real> deflation;
#pragma unroll 1
    for (int round = 0;; ++round) {
      Turn<Real>* turns = turns_ + round % 2 * Sides * n;
      if (!Threads::is_block || Threads::rank() < 32) {
        if (round == deflation.patient_rounds * n) deflation.raise_floor(extent(0, n - 1).greatest);
        sweep(deflation, spans_[round % 2], turns);
      }
      Threads::sync();
      const Span span = spans_[round % 2];
      if (round == deflation.most_rounds * n || !warp::ballot(span.last > 0)) return span.last == 0;
      if (Threads::rank() < leaders || span.last == 0) continue;
#pragma unroll 1
      for (int i = Threads::rank() - leaders; i < left.rows + (Sides - 1) * right.rows;
           i += Threads::size() - leaders) {
        const bool on_left = Sides == 1 || i < left.rows;
        turn_row(on_left ? &left(i, 0) : &right(i - left.rows, 0),
                 on_left ? left.across : right.across, on_left ? turns : turns + n, span);
      }
    }
  }

  // Collective, and ends with a barrier. Sorts by rising `key(d)`.
  template <class Key>
  INLINE void sort(Key key) const {
    Threads::each(0, n, [&](int k) {
      const Real own = key(rows[k].d);
      int place = 0;
#pragma unroll 4
      for (int i = 0; i < n; ++i) place += i < k ? key(rows[i].d) <= own : key(rows[i].d) < own;
      order[place] = k;
    });
    Threads::sync();
  }

 private:
  struct alignas(8) Span {
    int first, last;
  };

  struct Extent {
    Real least, greatest;  // on the diagonal, and anywhere
  };

  Span* spans_;
  Turn<Real>* turns_;  // for two sweeps

  // Collective in the first warp, as are the next two.
  INLINE void sweep(const Deflation<Real>& deflation, Span& span, Turn<Real>* turns) const {
    const ActiveBlock<Real> block = deflate(deflation);
    const Extent sizes = Sides == 2 ? extent(block.first, block.last) : Extent{};
    Warp::sync();
    if (Warp::rank() != 0) return;
    span = {block.first, block.last};
    if (block.last == 0) return;
    if constexpr (Sides == 1) {
      sweep_tridiagonal(rows, block, turns);
    } else if (is_nearly_singular(sizes.least, sizes.greatest)) {
      sweep_without_shift(rows, block, turns, turns + n);
    } else {
      sweep_bidiagonal(rows, block, turns, turns + n);
    }
  }

  // Zeroes the entries of e that are negligible. A lane reads only those that it writes.
  INLINE ActiveBlock<Real> deflate(const Deflation<Real>& deflation) const {
    int first = 0, last = 0;
#pragma unroll 1
    for (int k = Warp::rank(); k + 1 < n; k += Warp::size) {
      if (deflation.couples(rows[k].d, rows[k].e, rows[k + 1].d)) {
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
  INLINE Extent extent(int first, int last) const {
    int least = high_bits(infinity<Real>()), greatest = 0;
#pragma unroll 1
    for (int k = first + Warp::rank(); k <= last; k += Warp::size) {
      least = min(least, high_bits(fabs(rows[k].d)));
      greatest = max(greatest, high_bits(max(fabs(rows[k].d), fabs(rows[k].e))));
    }
    Extent sizes;
    set_high_bits(sizes.least, -Warp::maximum(-least));
    set_high_bits(sizes.greatest, Warp::maximum(greatest));
    return sizes;
  }

  static INLINE void turn_row(T* row, int step, const Turn<Real>* turns, Span span) {
    struct Next {
      T entry;
      Turn<Real> turn;
    };
    T held = row[span.first * step];
    stream<Place::depth>(
        span.first, span.last, 1, [&](int k) { return Next{row[(k + 1) * step], turns[k]}; },
        [&](int k, Next next) {
          row[k * step] = add_scaled(scale(next.entry, next.turn.sine), held, next.turn.cosine);
          held = add_scaled(scale(next.entry, next.turn.cosine), held, -next.turn.sine);
        });
    row[span.last * step] = held;
  }
};

}  // namespace xla_linalg::team
