// One QR sweep down a band, by one thread. It lists its rotations for the others to apply.
//
// Each step waits for the last, so its entries stay in registers, and the next are read
// early. The band has a spare row for that.
#pragma once

#include "../../spectral/bulge_chase.hpp"
#include "workspace.hpp"

namespace xla_linalg::block {

template <class Real>
struct alignas(2 * sizeof(Real)) Givens {
  Real cosine, sine;
};

// `step(k, rotation, row, next, bulge)` follows each rotation. The first takes (x, bulge) to its
// length.
template <class Real, class Step>
INLINE void chase(Row<Real>* rows, const ActiveBlock<Real>& block, Real x, Real bulge, Step step) {
  Row<Real> row = rows[block.first], ahead = rows[block.first + 1];
  Real done = 0;
#pragma unroll 2
  for (int k = block.first; k < block.last; ++k) {
    Row<Real> next = ahead;
    ahead = rows[k + 2];
    const Rotation<Real> rotation(x, bulge, true);
    if (k > block.first) rows[k - 1] = {done, rotation.length};
    step(k, rotation, row, next, bulge);
    done = row.d, x = row.e, row = next;
  }
  rows[block.last - 1] = {done, x};
  rows[block.last].d = row.d;
}

template <class Real>
INLINE void tridiagonal_sweep(Row<Real>* rows, const ActiveBlock<Real>& block,
                              Givens<Real>* rotations) {
  chase(rows, block, rows[block.first].d - tridiagonal_shift(block), rows[block.first].e,
        [&](int k, const Rotation<Real>& rotation, Row<Real>& row, Row<Real>& next, Real& bulge) {
          chase_tridiagonal_bulge(rotation, row.d, row.e, next.d, next.e, bulge);
          rotations[k] = {rotation.cosine, rotation.sine};
        });
}

template <class Real>
INLINE void shifted_sweep(Row<Real>* rows, ActiveBlock<Real> block, Givens<Real>* left,
                          Givens<Real>* right) {
  // A block far below the others is scaled up for its sweep, or its squares would underflow.
  const bool tiny = is_tiny(block.bottom);
  const auto multiply = [&](Real factor) {
    block.multiply(factor);
#pragma unroll 1
    for (int k = block.first; k <= block.last; ++k) rows[k].d *= factor, rows[k].e *= factor;
  };
  if (tiny) multiply(working_scale<Real>());
  const FirstColumn<Real> start(rows[block.first].d, rows[block.first].e, bidiagonal_shift(block));
  chase(rows, block, start.x, start.y,
        [&](int k, const Rotation<Real>& of_columns, Row<Real>& row, Row<Real>& next, Real& bulge) {
          const auto of_rows =
              chase_bidiagonal_bulge(of_columns, row.d, row.e, next.d, next.e, bulge, true);
          left[k] = {of_rows.cosine, of_rows.sine};
          right[k] = {of_columns.cosine, of_columns.sine};
        });
  if (tiny) multiply(1 / working_scale<Real>());
}

template <class Real>
INLINE void zero_shift_sweep(Row<Real>* rows, const ActiveBlock<Real>& block, Givens<Real>* left,
                             Givens<Real>* right) {
  ZeroShiftSweep<Real> sweep;
#pragma unroll 1
  for (int k = block.first; k < block.last; ++k) {
    Real above = 0;
    sweep.step(above, rows[k].d, rows[k].e, rows[k + 1].d, true, k + 1 == block.last);
    if (k > block.first) rows[k - 1].e = above;
    left[k] = {sweep.of_rows.cosine, sweep.of_rows.sine};
    right[k] = {sweep.of_columns.cosine, sweep.of_columns.sine};
  }
}

}  // namespace xla_linalg::block
