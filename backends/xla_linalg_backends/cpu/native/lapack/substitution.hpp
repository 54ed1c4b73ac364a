// A real triangular system with one right-hand side. The BLAS would spend much of its time on
// checking its arguments, and on some processors takes narrower vectors.
#pragma once

#include "lanes.hpp"

namespace xla_linalg::lapack {

// By columns it strides through the matrix, which must then stay in the cache.
template <class Real>
bool suits_substitution(Matrix<Real> a) {
  return has_lanes && a.rows <= (a.column_stride == 1 ? 1024 : 128);
}

// It finds a vector of unknowns at a time. No entry beyond the triangle is read.
template <class Real>
class Substitution {
  using Lanes = typename LanesOf<Real>::Type;
  static constexpr int width = entries_of_lanes<Real>;

 public:
  // A lies by rows or by columns, and x is dense.
  Substitution(Matrix<Real> a, bool upper, bool unit, Real* x)
      : a_(a), upper_(upper), unit_(unit), x_(x) {}

  WITH_LANES __attribute__((noinline)) void run() const {
    const Index n = a_.rows, odd = n % width;
    Real sums[width] = {};
    if (odd) finish(upper_ ? n - 1 : 0, odd, sums);
    for (Index known = odd; known < n; known += width) {
      const Index top = upper_ ? n - known - width : known, first = upper_ ? n - known : 0;
      a_.column_stride == 1 ? add_rows(top, first, first + known, sums)
                            : add_columns(top, first, first + known, sums);
      if (upper_) std::reverse(sums, sums + width);
      finish(upper_ ? top + width - 1 : top, width, sums);
    }
  }

 private:
  WITH_LANES static INLINE Lanes load(const Real& first) {
    Lanes x;
    std::memcpy(&x, &first, lane_bytes);
    return x;
  }

  // These two multiply the rows from `top` on by the unknowns from k to `end`.
  WITH_LANES INLINE void add_rows(Index top, Index k, Index end, Real* sums) const {
    Lanes products[width] = {};
    const Real* rows = &a_(top, 0);
    for (; k + width <= end; k += width) {
#pragma GCC unroll 8
      for (int r = 0; r < width; ++r)
        products[r] += load(rows[r * a_.row_stride + k]) * load(x_[k]);
    }
#pragma GCC unroll 8
    for (int r = 0; r < width; ++r) sums[r] = total<Real>(products[r]);
    for (; k < end; ++k) {
#pragma GCC unroll 8
      for (int r = 0; r < width; ++r) sums[r] += rows[r * a_.row_stride + k] * x_[k];
    }
  }

  WITH_LANES INLINE void add_columns(Index top, Index k, Index end, Real* sums) const {
    Lanes even = {}, odd = {};
    for (; k + 1 < end; k += 2) {
      even += load(a_(top, k)) * x_[k], odd += load(a_(top, k + 1)) * x_[k + 1];
    }
    if (k < end) even += load(a_(top, k)) * x_[k];
    even += odd;
    std::memcpy(sums, &even, lane_bytes);
  }

  // Solves with a triangle on the diagonal. The sums are in the order in which it takes the rows.
  WITH_LANES INLINE void finish(Index start, int count, const Real* sums) const {
    const Index step = upper_ ? -1 : 1, down = step * a_.row_stride,
                right = step * a_.column_stride;
    const Real* row = &a_(start, start);
    Real found[width];
#pragma GCC unroll 8
    for (int r = 0; r < width; ++r, row += down) {
      if (r == count) return;
      Real rest = x_[start + r * step] - sums[r];
#pragma GCC unroll 8
      for (int c = 0; c < r; ++c) rest -= row[c * right] * found[c];
      x_[start + r * step] = found[r] = unit_ ? rest : rest / row[r * right];
    }
  }

  const Matrix<Real> a_;
  const bool upper_, unit_;
  Real* const x_;
};

}  // namespace xla_linalg::lapack
