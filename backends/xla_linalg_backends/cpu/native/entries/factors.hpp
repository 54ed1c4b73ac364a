// LU factors in the form that the solves of a fused program take: see cpu/fused/lu.py.
#pragma once

#include "../factored.hpp"
#include "kernels/thread_warp/determinant.hpp"

namespace xla_linalg {

// A singular matrix's divisors are NaN, which every entry of a solution then gets.
template <class T, int N>
class PreparedFactors : public Kernel<T> {
  using Real = RealOf<T>;
  static constexpr int parts = is_complex<T> ? 2 : 1;

  struct Row {
    Real inverse[parts], factor, origin, position;
  };

 public:
  PreparedFactors(const Task& task, int n)
      : job_(task.job),
        lu_(task, n),
        matrix_output_(task, 0, resized(lu_.matrix, n, n)),
        row_output_(task, 1, {rows_[0].inverse, n, parts + 3, parts + 3, 1}),
        determinant_output_(task, 2, {determinants_, 1, 2 * parts + 1, 0, 1}) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    lu_.update(tile);
    if (job_.with_det || job_.with_slogdet) store_determinants(tile);
    if (job_.nrhs > 0) store_factors(tile);
    return lu_.info;
  }

 private:
  INLINE void store_determinants(const TileOf<T>& tile) {
    const Determinant<T> determinant(lu_);
    if (job_.with_det) split(determinant.value(), determinants_);
    if (job_.with_slogdet) {
      split(determinant.sign(), determinants_ + parts);
      determinants_[2 * parts] = determinant.log_modulus();
    }
    determinant_output_.store(tile, false);
  }

  INLINE void store_factors(const TileOf<T>& tile) {
    const auto n = lu_.matrix.rows;
    lu_.prepare_divisors();
    for (int i = 0; i < n; ++i) {
      split(lu_.divisors[i].inverse_mantissa, rows_[i].inverse);
      rows_[i].factor = choose(lu_.info != 0, not_a_number<Real>(), lu_.divisors[i].factor);
      rows_[i].origin = Real(lu_.origins[i]);
    }
    for (int i = 0; job_.adjoint && i < n; ++i) {
      Ints position = 0;
      for (int r = 1; r < n; ++r) position = choose(lu_.origins[r] == i, Ints(r), position);
      rows_[i].position = Real(position);
    }
    matrix_output_.store(tile, false);
    row_output_.store(tile, false);
  }

  static INLINE void split(T x, Real* to) {
    to[0] = real_part(x);
    if constexpr (is_complex<T>) to[1] = x.im;
  }

  const Job& job_;
  TileLu<T, N> lu_;
  Row rows_[capacity(N)] = {};
  Real determinants_[2 * parts + 1] = {};
  Output<T> matrix_output_;
  Output<Real> row_output_, determinant_output_;
};

}  // namespace xla_linalg
