// The 2-norms of dense vectors, which neither overflow nor drift.
#pragma once

#include <vector>

#include "squares.hpp"
#include "threads.hpp"

namespace xla_linalg::lapack {

constexpr Index longest_piece = 1 << 15;  // of a vector, or of a thread's share of short ones

// Scales the entries, and adds their squares in pairs.
template <class Real>
double scaled_squares(const Real* x, Index count, double scale) {
  if (count == 1) return (*x * scale) * (*x * scale);
  const Index half = count / 2;
  return scaled_squares(x, half, scale) + scaled_squares(x + half, count - half, scale);
}

// For a vector whose plain squares have overflowed or underflowed, or are not numbers.
template <class Real>
__attribute__((noinline)) Real scaled_norm(const Real* x, Index count, double total) {
  if (std::isnan(total)) return total;
  Real largest = 0;
  for (Index k = 0; k < count; ++k) largest = std::max(largest, std::abs(x[k]));
  if (largest == 0 || std::isinf(largest)) return largest;
  const double scale = std::ldexp(1.0, std::clamp(-std::ilogb(largest), -1000, 1000));
  return std::sqrt(scaled_squares(x, count, scale)) / scale;
}

template <class Real>
INLINE Real norm_from(const Real* x, Index count, double total) {
  using Limits = std::numeric_limits<Real>;
  constexpr double least = Limits::min() / (Limits::epsilon() * Limits::epsilon());
  return total > least && total <= Limits::max() ? std::sqrt(Real(total))
                                                 : scaled_norm(x, count, total);
}

// The pieces do not depend on the number of threads, and so neither does the sum.
template <class Real>
Real long_norm(const Job& job, Index threads, const Real* x, Index count) {
  std::vector<double> sums((count - 1) / longest_piece + 1);
  share(job.pool, threads, sums.size(), [&](Index piece) {
    const Index first = piece * longest_piece;
    sums[piece] = sum_of_squares(x + first, std::min(longest_piece, count - first));
  });
  for (Index gap = 1; gap < Index(sums.size()); gap *= 2) {
    for (Index k = 0; k + gap < Index(sums.size()); k += 2 * gap) sums[k] += sums[k + gap];
  }
  return norm_from(x, count, sums[0]);
}

// The input's columns count real numbers.
template <class Real>
void norms(const Job& job, const Arguments& arguments) {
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
