// The steps of core/fallback/scaling_and_squaring.py, for a matrix too small to need balancing.
#pragma once

#include "blas.hpp"

namespace xla_linalg::lapack {

template <class T>
class Exponential {
  using Real = RealOf<T>;
  static constexpr int degree = sizeof(Real) == 4 ? 12 : 18, most_plain_squarings = 2;
  static constexpr Real least_to_balance = 256, drift = 64 * std::numeric_limits<Real>::epsilon();

 public:
  // All lie by columns, so it exponentiates the transpose.
  explicit Exponential(Operands& on)
      : on_(on), x_(on.copied(on.input<T>(0).transposed())), n_(x_.rows) {}

  bool run() {
    if (!is_finite(x_)) return false;
    Real largest = 0;
    for (Index k = 0; k < x_.size(); ++k) largest = std::max(largest, largest_part(x_.data[k]));
    if (largest >= least_to_balance) return false;
    multiply(on_, x_, x_, square_);
    multiply(on_, square_, x_, cube_);
    const int squarings = count_squarings();
    scale(x_, -squarings), scale(square_, -2 * squarings), scale(cube_, -3 * squarings);

    // The products alternate between two matrices, and the last must be the result.
    Matrix<T> y = on_.output<T>(0, n_, n_).transposed(), other = on_.scratch<T>(n_, n_);
    if ((degree / 3 - 1 + squarings) % 2 == 1) std::swap(y, other);
    sum_series(y, other);
    const Matrix<T> diagonals = on_.scratch<T>(n_, 2);  // of t A and of exp(t A) - I
    for (Index k = 0; k < n_; ++k) diagonals(k, 0) = x_(k, k), diagonals(k, 1) = y(k, k);
    for (Index k = 0; k < n_; ++k) y(k, k) += 1;
    for (int step = 0; step < squarings; ++step, std::swap(y, other)) {
      multiply(on_, y, y, other);
      if (squarings > most_plain_squarings) mend_diagonal(y, other, diagonals);
    }
    return is_finite(y);
  }

 private:
  int count_squarings() const {
    const double growth = std::max(std::pow(sum_of_squares(square_.data, x_.size()), 1. / 4),
                                   std::pow(sum_of_squares(cube_.data, x_.size()), 1. / 6));
    const int count = std::ceil(std::log2(std::clamp(growth, 1.0, 0x1p30)));
    for (Index k = 0; k < x_.size(); ++k) {
      const bool is_long_path =
          x_.data[k] == T(0) && square_.data[k] == T(0) && cube_.data[k] != T(0);
      if (is_long_path) return std::max(count + 1, 4);
    }
    return count;
  }

  static void scale(Matrix<T> a, int exponent) {
    const Real factor = std::ldexp(1.0, exponent);
    for (Index k = 0; k < a.size(); ++k) a.data[k] *= factor;
  }

  // Horner's rule in the cube leaves exp(X) - I in `total`, after it has traded places with
  // `other`.
  void sum_series(Matrix<T>& total, Matrix<T>& other) const {
    double terms[degree + 1] = {1};
    for (int k = 1; k <= degree; ++k) terms[k] = terms[k - 1] / k;
    const Real last = terms[degree];
    for (Index k = 0; k < x_.size(); ++k) total.data[k] = cube_.data[k] * last;
    for (int power = degree - 3;; power -= 3, std::swap(total, other)) {
      const Real first = terms[power + 1], second = terms[power + 2];
      for (Index k = 0; k < x_.size(); ++k) {
        total.data[k] = total.data[k] + square_.data[k] * second + x_.data[k] * first;
      }
      if (power == 0) return;
      for (Index k = 0; k < n_; ++k) total(k, k) += Real(terms[power]);
      multiply(on_, cube_, total, other);
    }
  }

  // Gives the square of y a diagonal that has not lost its small distance from one.
  void mend_diagonal(Matrix<T> y, Matrix<T> square, Matrix<T> diagonals) const {
    copy(y.transposed(), x_);
    for (Index k = 0; k < n_; ++k) {
      x_(k, k) = 0;
      T cycles = 0;
      for (Index i = 0; i < n_; ++i) cycles += x_(i, k) * y(i, k);
      const T exponent = diagonals(k, 0) *= 2, before = diagonals(k, 1);
      const T excess = before * Real(2) + (before * before + cycles);
      bool near_one = std::abs(excess) < Real(0.5);
      T entry = near_one ? excess + Real(1) : square(k, k);
      if (cycles == T(0) && std::abs(exponent) >= Real(0.5)) {
        const T exact = std::exp(exponent);
        if (std::abs(entry - exact) < std::abs(entry) * drift) entry = exact, near_one = false;
      }
      square(k, k) = entry, diagonals(k, 1) = near_one ? excess : entry - Real(1);
    }
  }

  Operands& on_;
  const Matrix<T> x_;
  const Index n_;
  const Matrix<T> square_ = on_.scratch<T>(n_, n_), cube_ = on_.scratch<T>(n_, n_);
};

template <class T>
bool matrix_exp(Operands& on) {
  return Exponential<T>(on).run();
}

}  // namespace xla_linalg::lapack
