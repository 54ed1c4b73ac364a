// matrix_exp of matrices of any size, a block to a matrix. With `Config::squares_only` it does the
// last stage alone, as often as its second input says.
#pragma once

#include "../block/padded.hpp"
#include "../exponential.hpp"

namespace xla_linalg {

template <class Config>
struct BlockExponential {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Arguments = LaunchArguments<Config>;
  using Matrix = block::Padded<T>;

  struct Shared {
    block::Maximum largest, square, cube;
  };

  // The sum, and where its next product goes.
  struct Pair {
    Matrix sum, spare;

    INLINE void multiply_by(const Matrix& factor) {
      spare.assign_product(sum, factor);
      *this = {spare, sum};
    }
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, char* room, Index matrix) {
    const int n = arguments.columns;
    const auto a = input_matrix<typename Config::A>(arguments, 0, matrix);
    const auto result = output_matrix<T>(arguments.outputs[0], matrix, n, n);
    const auto write = [&](int i, int j, T value) { result(i, j) = value; };
    const auto padded = [&](int i, int j) { return i < n && j < n ? a(i, j) : T{}; };
    Pair pair{{room, n, 0}, {room, n, 1}};
    int squarings;
    if constexpr (Config::squares_only) {
      squarings = input_matrix<typename Config::B>(arguments, 1, matrix)(0, 0);
      if (squarings <= 0) return block::transfer(n, n, a, write);
      pair.sum.assign(padded);
    } else {
      int bits = 0;
      block::transfer(n, n, a, [&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
      Halvings<T> halvings(shared.largest.of(bits));
      block::write_info(arguments.info, matrix, halvings.finite ? 0 : n + 1);
      if (!halvings.finite) return block::fill_with_nan(n, n, result);
      const Matrix x(room, n, 2);
      x.assign([&](int i, int j) { return scale(padded(i, j), halvings.factor); });
      polynomial(x, {room, n, 3}, {room, n, 4}, halvings, shared, pair);
      squarings = halvings.count;
    }
#pragma unroll 1
    for (int step = 0; step < squarings; ++step) pair.multiply_by(pair.sum);
    block::transfer(n, n, [&](int i, int j) { return pair.sum(i, j); }, write);
  }

  // The padding gets ones on its diagonal, and never mixes with the matrix.
  static INLINE void polynomial(const Matrix& x, const Matrix& square, const Matrix& cube,
                                Halvings<T>& halvings, Shared& shared, Pair& pair) {
    square.assign_product(x, x);
    cube.assign_product(square, x);
    halvings.refine(shared.square.of(square.norm_bits()), shared.cube.of(cube.norm_bits()));
    const Real factor = halvings.factor;
    cube.assign([&](int i, int j) { return scale(cube(i, j), factor * factor * factor); });
#pragma unroll 1
    for (int k = Taylor<T>::degree - 3;; k -= 3) {
      const auto terms = Taylor<T>::terms(k).for_multiple(factor);
      const bool first = k == Taylor<T>::degree - 3;
      const Matrix before = first ? cube : pair.sum;
      const Real weight = first ? Taylor<T>::leading : Real(1);
      pair.sum.assign([&](int i, int j) {
        return terms.add_to(scale(before(i, j), weight), i == j, x(i, j), square(i, j));
      });
      if (k == 0) return;
      pair.multiply_by(cube);
    }
  }
};

}  // namespace xla_linalg
