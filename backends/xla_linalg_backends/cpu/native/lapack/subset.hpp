// A few eigenvalues of a tridiagonal matrix, and their vectors.
#pragma once

#include "operands.hpp"

namespace xla_linalg::lapack {

template <class Real>
class Subset {
 public:
  // It scales the matrix, so that its norm is between 1/3 and 2.
  Subset(Operands& on, Real* d, Real* e, Index n)
      : on_(on),
        n_(n),
        count_(on.job.wanted),
        d_(d),
        e_(e),
        squares_(on.scratch<Real>(n).data),
        values_(on.scratch<Real>(count_).data) {
    Real bound = std::numeric_limits<Real>::min();
    for (Index i = 0; i < n; ++i)
      bound = std::max(bound, std::abs(d[i]) + e[i] + (i ? e[i - 1] : 0));
    scale_ = std::ldexp(Real(1), std::ilogb(bound));
    for (Index i = 0; i < n; ++i) {
      d[i] = d[i] / scale_ + 0, e[i] /= scale_;
      squares_[i] = std::max(e[i] * e[i], eps * eps * eps * eps);  // A zero pivot gives no NaN.
    }
  }

  // By multisection. LAPACK's bisection would wait for one division after another.
  void find_values(Real* values) {
    for (Index k = 0; k < count_; k += points) narrow(k, std::min<Index>(points, count_ - k));
    std::sort(values_, values_ + count_);
    for (Index k = 0; k < count_; ++k) values[k] = values_[k] * scale_;
  }

  // By inverse iteration. Returns false if a cluster has spoiled them.
  template <class T>
  bool find_vectors(Matrix<T> z) const {
    Index info, *blocks = on_.scratch<Index>(2 * count_ + n_).data;
    std::fill_n(blocks, count_, 1);
    call(on_.job.library.stein, n_, d_, e_, count_, values_, blocks, n_, z.data, n_,
         on_.scratch<Real>(5 * n_).data, blocks + 2 * count_, blocks + count_, &info);
    const auto x = [&](Index i, Index k) { return i >= 0 && i < n_ ? std::real(z(i, k)) : 0; };
    const Real limit = eps * n_ * 4;
    for (Index k = 0; k < count_ && info == 0; ++k) {
      Real residual = 0;
      for (Index i = 0; i < n_; ++i) {
        const Real before = i ? e_[i - 1] * x(i - 1, k) : 0;
        residual += std::abs((d_[i] - values_[k]) * x(i, k) + e_[i] * x(i + 1, k) + before);
      }
      Real overlap = 0;
      for (Index j = k - 1; j >= 0 && values_[k] - values_[j] < Real(1e-3); --j) {
        Real along = 0;
        for (Index i = 0; i < n_; ++i) along += x(i, j) * x(i, k);
        overlap += std::abs(along);
      }
      if (!(residual <= limit && overlap <= limit)) return false;
    }
    return info == 0;
  }

 private:
  static constexpr Real eps = std::numeric_limits<Real>::epsilon();
  static constexpr int vectors = 4, points = vectors * lanes_of<Real>;  // that are tried at once

  Operands& on_;
  const Index n_, count_;
  Real *const d_, *const e_, *const squares_, *const values_;
  Real scale_;

  // So many values share the points.
  void narrow(Index first, int values) {
    const int share = points / values;
    Real low[points], high[points], shifts[points] = {}, below[points];
    std::fill_n(low, values, Real(-2.5)), std::fill_n(high, values, Real(2.5));
    bool is_wide = true;
    for (int round = 0; is_wide && round < 2 * std::numeric_limits<Real>::digits; ++round) {
      for (int p = 0; p < share * values; ++p) {
        const int k = p / share;
        shifts[p] = low[k] + (high[k] - low[k]) * (Real(p - k * share + 1) / (share + 1));
      }
      count_below(shifts, below);
      is_wide = false;
      for (int k = 0; k < values; ++k) {
        int p = k * share;
        for (; p < (k + 1) * share && below[p] <= on_.job.first + first + k; ++p)
          low[k] = shifts[p];
        if (p < (k + 1) * share) high[k] = shifts[p];
        const Real size = std::max({-low[k], high[k], std::sqrt(eps)});
        is_wide |= high[k] - low[k] > eps * size;
      }
    }
    for (int k = 0; k < values; ++k) values_[first + k] = low[k] < 0 && high[k] > 0 ? 0 : low[k];
  }

  // There are as many values below x as T - x I has negative pivots (Sturm).
  __attribute__((noinline)) void count_below(const Real* shifts, Real* below) const {
    Vector<Real> x[vectors], taken[vectors] = {}, counts[vectors] = {};
    std::memcpy(x, shifts, sizeof x);
    for (Index i = 0; i < n_; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        const Vector<Real> pivot = (d_[i] - x[v]) - taken[v];
        counts[v] += pivot < 0 ? Vector<Real>{} + 1 : Vector<Real>{};
        taken[v] = squares_[i] / pivot;
      }
    }
    std::memcpy(below, counts, sizeof counts);
  }
};

}  // namespace xla_linalg::lapack
