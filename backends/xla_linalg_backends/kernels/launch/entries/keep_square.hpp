// One squaring of a large matrix's exponential, after a library has made the product.
#pragma once

#include "../batch.hpp"
#include "../../thread_warp/exponential/diagonal.hpp"

namespace xla_linalg {

// A warp takes a row. The inputs are the matrix, its square, the two rows of its `Diagonal`s, and
// the squarings that it still needs. A matrix that needs none stays as it is.
template <class Config>
struct KeepSquare {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  using Count = Access<int, Order::by_rows, false>;

  struct Shared {};

  static INLINE void run(const Arguments& arguments, Shared&, Index task) {
    const int n = arguments.columns, i = task % n, lane = warp::lane();
    const Index matrix = task / n;
    const auto y = input_matrix<typename Config::A>(arguments, 0, matrix);
    const auto square = input_matrix<typename Config::B>(arguments, 1, matrix);
    const auto given = input_matrix<typename Config::C>(arguments, 2, matrix);
    const bool wanted = input_matrix<Count>(arguments, 3, matrix)(0, 0) > 0;

    Diagonal<T> diagonal{given(0, i), given(1, i)};
    T entry = y(i, i);
    const T cycles = Group<32>::sum(wanted ? cycles_through(n, i, y, lane, 32) : T{});
    if (wanted) entry = diagonal.advance(square(i, i), cycles);

    const auto result = output_matrix<T>(arguments.outputs[0], matrix, n, n);
#pragma unroll 4
    for (int j = lane; j < n; j += 32) {
      result(i, j) = choose(j == i, entry, wanted ? square(i, j) : y(i, j));
    }
    if (lane != 0) return;
    const auto diagonals = output_matrix<T>(arguments.outputs[1], matrix, 2, n);
    diagonals(0, i) = diagonal.exponent;
    diagonals(1, i) = diagonal.excess;
  }
};

}  // namespace xla_linalg
