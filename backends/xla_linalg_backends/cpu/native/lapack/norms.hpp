// The 2-norms of dense vectors, or of the columns of matrices, which neither overflow nor drift.
#pragma once

#include <vector>

#include "lanes.hpp"
#include "threads.hpp"

namespace xla_linalg::lapack {

constexpr Index longest_piece = 1 << 15;  // of a vector, or of a thread's share of short ones

// Scales the entries, and adds their squares in pairs.
template <class Real>
double scaled_squares(const Real* x, Index count, Index stride, double scale) {
  if (count == 1) return (*x * scale) * (*x * scale);
  const Index half = count / 2;
  return scaled_squares(x, half, stride, scale) +
         scaled_squares(x + half * stride, count - half, stride, scale);
}

// For a vector whose plain squares have overflowed or underflowed, or are not numbers.
template <class Real>
__attribute__((noinline)) Real scaled_norm(const Real* x, Index count, Index stride, double total) {
  if (std::isnan(total)) return total;
  Real largest = 0;
  for (Index k = 0; k < count; ++k) largest = std::max(largest, std::abs(x[k * stride]));
  if (largest == 0 || std::isinf(largest)) return largest;
  const double scale = std::ldexp(1.0, std::clamp(-std::ilogb(largest), -1000, 1000));
  return std::sqrt(scaled_squares(x, count, stride, scale)) / scale;
}

template <class Real>
INLINE bool needs_no_scaling(double total) {
  using Limits = std::numeric_limits<Real>;
  constexpr double least = Limits::min() / (Limits::epsilon() * Limits::epsilon());
  return total > least && total <= Limits::max();
}

template <class Real>
INLINE Real norm_from(const Real* x, Index count, double total) {
  return needs_no_scaling<Real>(total) ? std::sqrt(Real(total)) : scaled_norm(x, count, 1, total);
}

// The pieces do not depend on the number of threads, and so neither does the sum.
template <class Real>
Real long_norm(const Job& job, Index threads, const Real* x, Index count) {
  std::vector<double> sums((count - 1) / longest_piece + 1);
  share(job.pool, threads, sums.size(), [&](Index piece) {
    const Index first = piece * longest_piece;
    const Index end = std::min(first + longest_piece, count);
    for (Index k = first; k < end; k += 2 * longest_block) {
      const Index length = std::min(2 * longest_block, end - k);
      sums[piece] += has_lanes ? dot(x + k, x + k, length) : sum_of_squares(x + k, length);
    }
  });
  for (Index gap = 1; gap < Index(sums.size()); gap *= 2) {
    for (Index k = 0; k + gap < Index(sums.size()); k += 2 * gap) sums[k] += sums[k + gap];
  }
  return norm_from(x, count, sums[0]);
}

constexpr Index widest_strip = 512, longest_running_sum = 32;

// Adds the squares down each column of a strip, in blocks of rows and then in pairs.
template <class Real>
__attribute__((noinline)) void column_squares(Matrix<const Real> x, Real* __restrict sums) {
  if (x.rows > longest_running_sum) {
    Real rest[widest_strip];
    column_squares(x.corner(x.rows / 2, x.columns), sums);
    column_squares(x.from(x.rows / 2, 0), rest);
    for (Index j = 0; j < x.columns; ++j) sums[j] += rest[j];
    return;
  }
  if (x.columns < lanes_of<float> * 2) {  // So few sums are quicker in registers.
    for (Index j = 0; j < x.columns; ++j) {
      Real sum = 0;
      for (Index i = 0; i < x.rows; ++i) sum += x(i, j) * x(i, j);
      sums[j] = sum;
    }
    return;
  }
  for (Index j = 0; j < x.columns; ++j) sums[j] = x.data[j] * x.data[j];
  for (Index i = 1; i < x.rows; ++i) {
    const Real* row = &x(i, 0);
    for (Index j = 0; j < x.columns; ++j) sums[j] += row[j] * row[j];
  }
}

// A complex vector is two adjacent columns.
template <class Real>
void strip_norms(Matrix<const Real> x, bool is_complex, Real* results) {
  Real sums[widest_strip];
  column_squares(x, sums);
  for (Index j = 0; j < x.columns; j += 1 + is_complex) {
    const Real total = is_complex ? sums[j] + sums[j + 1] : sums[j];
    const auto scaled = [&](Index k) { return scaled_norm(&x(0, k), x.rows, x.row_stride, total); };
    if (needs_no_scaling<Real>(total)) {
      *results++ = std::sqrt(total);
    } else {
      *results++ = is_complex ? std::hypot(scaled(j), scaled(j + 1)) : scaled(j);
    }
  }
}

template <class Real>
void column_norms(const Job& job, const Arguments& arguments) {
  const Input& input = job.inputs[0];
  const Index parts = 1 + job.is_complex, width = input.columns / parts;
  const Index strips = (input.columns - 1) / widest_strip + 1, count = job.count / width * strips;
  const Index each = longest_piece / (input.rows * std::min(input.columns, widest_strip)) + 1;
  share(job.pool, arguments.threads, (count - 1) / each + 1, [&](Index task) {
    for (Index k = task * each; k < std::min((task + 1) * each, count); ++k) {
      const Index matrix = k / strips, first = k % strips * widest_strip;
      const Real* x = reinterpret_cast<Real*>(arguments.arrays[0] + job.offset(0, matrix)) + first;
      strip_norms<Real>(
          {x, input.rows, std::min(widest_strip, input.columns - first), input.row_stride, 1},
          job.is_complex,
          reinterpret_cast<Real*>(arguments.arrays[1]) + matrix * width + first / parts);
    }
  });
}

// The input's columns and strides count real numbers. If it has one row, that is a vector.
template <class Real>
void norms(const Job& job, const Arguments& arguments) {
  if (job.inputs[0].rows > 1) return column_norms<Real>(job, arguments);
  const Index length = job.inputs[0].columns;
  Real* results = reinterpret_cast<Real*>(arguments.arrays[1]);
  const auto vector = [&](Index k) {
    return reinterpret_cast<const Real*>(arguments.arrays[0] + job.offset(0, k));
  };
  if (length > longest_piece) {
    for (Index k = 0; k < job.count; ++k) {
      results[k] = long_norm(job, arguments.threads, vector(k), length);
    }
    return;
  }
  const Index each = longest_piece / length;
  share(job.pool, arguments.threads, (job.count - 1) / each + 1, [&](Index task) {
    for (Index k = task * each; k < std::min((task + 1) * each, job.count); ++k) {
      const Real* x = vector(k);
      double total = 0;
      if (length > 2 * lanes_of<float>) {
        total = sum_of_squares(x, length);
      } else {
        for (Index i = 0; i < length; ++i) total += double(x[i]) * x[i];
      }
      results[k] = norm_from(x, length, total);
    }
  });
}

template <class Real>
bool has_norms_within(const Job& job, const Arguments& arguments, double least) {
  const Real* results = reinterpret_cast<Real*>(arguments.arrays[1]);
  return std::all_of(results, results + job.count, [=](Real x) { return is_within(x, least); });
}

}  // namespace xla_linalg::lapack
