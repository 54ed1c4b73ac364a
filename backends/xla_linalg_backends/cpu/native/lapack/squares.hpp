// Sums of squares. One pass gives a norm, and shows whether all entries are finite and in range.
#pragma once

#include <limits>

#include "../vector.hpp"
#include "matrix.hpp"

namespace xla_linalg::lapack {

constexpr int accumulators = 8;
constexpr Index longest_block = 512;  // Within it, each lane keeps a short running sum.

// It may overflow, and the squares may underflow.
template <class Real>
__attribute__((noinline)) double sum_of_squares(const Real* x, Index count) {
  constexpr int lanes = lanes_of<Real>, step = accumulators * lanes;
  const auto squares = [x](Index k) {
    Vector<Real> entries;
    std::memcpy(&entries, x + k, vector_bytes);
    return entries * entries;
  };
  double total = 0;
  Index k = 0;
  while (count - k >= lanes) {
    const Index end = std::min(k + longest_block, count);
    Vector<Real> sums[accumulators] = {};
    for (; end - k >= step; k += step) {
#pragma GCC unroll 8
      for (int i = 0; i < accumulators; ++i) sums[i] += squares(k + i * lanes);
    }
    for (; end - k >= lanes; k += lanes) sums[0] += squares(k);
    const Vector<Real> sum =
        ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    double block = 0;
    for (int lane = 0; lane < lanes; ++lane) block += sum[lane];
    total += block;
  }
  for (; k < count; ++k) total += double(x[k]) * x[k];
  return total;
}

template <class Real>
double sum_of_squares(const std::complex<Real>* x, Index count) {
  return sum_of_squares(reinterpret_cast<const Real*>(x), 2 * count);
}

// Magnitudes between this and its reciprocal need no scaling, even for their squares.
template <class T>
constexpr double least_ordinary = sizeof(RealOf<T>) == 4 ? 0x1p-60 : 0x1p-480;

inline bool is_within(double magnitude, double least) {
  return magnitude >= least && magnitude <= 1 / least;
}

// These two take a dense matrix, and err towards false.
template <class T>
bool is_ordinary(Matrix<T> a) {
  return is_within(sum_of_squares(a.data, a.size()), least_ordinary<T> * least_ordinary<T>);
}

template <class T>
bool is_finite(Matrix<T> a) {
  return std::isfinite(sum_of_squares(a.data, a.size()));
}

}  // namespace xla_linalg::lapack
