// What ormqr and orgqr multiply by Q, seen as columns that Q is applied to from the left.
#pragma once

#include "batch.hpp"

namespace xla_linalg {

// For orgqr, which has two inputs, that is the identity. With `Config::right` it is the transpose
// of input 2, since C Q = (conj(Q)^H C^T)^T.
template <class Config>
struct Reflected {
  using T = typename Config::T;
  static constexpr bool identity = Config::inputs == 2;
  static constexpr bool conjugated = Config::right;  // whether the reflectors are conjugated
  static constexpr bool adjoint = Config::adjoint != Config::right;

  // Returns a function of a row and a column.
  static INLINE auto source(const LaunchArguments<Config>& arguments, Index matrix) {
    if constexpr (identity) {
      return [](Index i, Index j) { return choose(i == j, T{1}, T{}); };
    } else {
      return input_matrix<typename Config::C>(arguments, 2, matrix).transposed_if(Config::right);
    }
  }

  // So many columns of the result, from `first` on.
  template <class Stride>
  static INLINE View<T, Stride> result(const LaunchArguments<Config>& arguments, Index matrix,
                                       Index first, int count) {
    const Stride down = Config::right ? 1 : arguments.nrhs,
                 across = Config::right ? arguments.rows : 1;
    T* start = static_cast<T*>(arguments.outputs[0]) + matrix * arguments.rows * arguments.nrhs;
    return {start + first * across, int(arguments.rows), count, down, across};
  }
};

}  // namespace xla_linalg
