// Gives eigenvectors or singular vectors their signs, in place, a thread to a vector.
// xla_linalg/_accelerate/_signs.py states the rule.
#pragma once

#include "../block_kernel.hpp"

namespace xla_linalg {

// The inputs are the eigenvectors, or U and V^H, and last the weights. A block takes
// `Config::matrices` matrices.
template <class Config>
struct TurnVectors : Config {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Arguments = LaunchArguments<Config>;
  struct Shared {};

  static INLINE void run(const Arguments& arguments, Shared&, char*, Index task) {
    const int m = arguments.rows, n = arguments.nrhs;
    const int columns = arguments.columns, rows = arguments.reflectors;  // V^H has these rows.
    const int vectors = max(columns, rows);
    Block::each(0, Config::matrices * vectors, [&](int own) {
      const Index matrix = task * Config::matrices + own / vectors;
      if (matrix >= arguments.count) return;
      const int k = own % vectors;
      const auto weights = input<Config::inputs - 1>(arguments, matrix);
      const auto u = input<0>(arguments, matrix);
      if constexpr (Config::inputs == 2) {
        multiply_column(u, m, k, phase(u, m, k, weights));
      } else {
        const auto v = input<1>(arguments, matrix).transposed_if(true);
        const bool v_decides = k >= columns || (k < rows && n <= m);
        const T factor = v_decides ? conjugate(phase(v, n, k, weights)) : phase(u, m, k, weights);
        if (k < columns) multiply_column(u, m, k, factor);
        if (k < rows) multiply_column(v, n, k, conjugate(factor));
      }
    });
  }

 private:
  template <int Input>
  static INLINE auto input(const Arguments& arguments, Index matrix) {
    return input_matrix<decltype(access_of<Config, Input>())>(arguments, Input, matrix);
  }

  // The number of modulus 1 that makes a column's weighted sum positive.
  template <class Matrix, class Weights>
  static INLINE T phase(const Matrix& x, int rows, int k, const Weights& weights) {
    T sum{};
    each_along(rows, [&](int i) { sum = add(sum, scale(x(i, k), weights(i, 0))); });
    if constexpr (is_complex<T>) {
      const Real modulus = sqrt(squared_modulus(sum));
      return modulus > 0 ? scale(conjugate(sum), 1 / modulus) : T{1};
    } else {
      return copysign(Real(1), sum);
    }
  }

  template <class Matrix>
  static INLINE void multiply_column(const Matrix& x, int rows, int k, T factor) {
    each_along(rows, [&](int i) {
      const_cast<T&>(x.stored(i, k)) = x.value_of(multiply(x(i, k), factor));
    });
  }
};

}  // namespace xla_linalg
