// matrix_exp of matrices of any size, a block to a matrix. With `Config::squares_only` it does the
// last stage alone, from the diagonals and the count that follow its first input.
#pragma once

#include "../../block/padded.hpp"
#include "../../thread_warp/exponential/diagonal.hpp"
#include "../../thread_warp/exponential/scaling.hpp"

namespace xla_linalg {

template <class Config>
struct BlockExponential {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Arguments = LaunchArguments<Config>;
  using Matrix = block::Padded<T>;

  struct Shared {
    BlockMaximum largest, balanced, square, cube;
  };

  // The sum, and where its next product goes.
  struct Pair {
    Matrix sum, spare;

    INLINE void multiply_by(const Matrix& factor) {
      spare.assign_product(sum, factor);
      *this = {spare, sum};
    }
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, char* dynamic_shared,
                         Index matrix) {
    const int n = arguments.columns;
    const auto a = input_matrix<typename Config::A>(arguments, 0, matrix);
    const auto result = output_matrix<T>(arguments.outputs[0], matrix, n, n);
    const auto write = [&](int i, int j, T value) { result(i, j) = value; };
    const auto padded = [&](int i, int j) { return i < n && j < n ? a(i, j) : T{}; };
    Pair pair{{dynamic_shared, n, 0}, {dynamic_shared, n, 1}};
    // Its first two rows come to hold each `Diagonal`. With `squares_only` it has no others.
    const Matrix x(dynamic_shared, n, 2);
    int squarings;
    if constexpr (Config::squares_only) {
      squarings = input_matrix<typename Config::C>(arguments, 2, matrix)(0, 0);
      if (squarings <= 0) return Block::transfer(n, n, a, write);
      const auto given = input_matrix<typename Config::B>(arguments, 1, matrix);
      each_row(n, [&](int i) { keep(x, i, {given(0, i), given(1, i)}); });
      pair.sum.assign(padded);
    } else {
      int bits = 0;
      Block::transfer(n, n, a, [&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
      Halvings<T> halvings(shared.largest.of(bits));
      block::write_info(arguments.info, matrix, halvings.finite ? 0 : n + 1);
      if (!halvings.finite) return block::fill_with_nan(n, n, result);
      if (halvings.wants_balancing()) {
        halvings.limit(
            shared.balanced.of(balanced_bits(n, a, reinterpret_cast<Real*>(dynamic_shared))));
      }
      x.assign([&](int i, int j) { return scale(padded(i, j), halvings.factor); });
      polynomial(x, {dynamic_shared, n, 3}, {dynamic_shared, n, 4}, halvings, shared, pair);
      each_row(n, [&](int i) {
        keep(x, i, {scale(x(i, i), halvings.factor), pair.sum(i, i)});
        pair.sum(i, i) = add(pair.sum(i, i), T{1});
      });
      block::sync();
      squarings = halvings.count;
    }
#pragma unroll 1
    for (int step = 0; step < squarings; ++step) {
      pair.multiply_by(pair.sum);
      if (squarings > most_plain_squarings) mend_diagonal(n, pair, x);
    }
    Block::transfer(n, n, [&](int i, int j) { return pair.sum(i, j); }, write);
  }

  // A row falls to the same thread every time.
  template <class Visit>
  static INLINE void each_row(int n, Visit visit) {
#pragma unroll 1
    for (int i = block::thread(); i < n; i += Block::threads()) visit(i);
  }

  static INLINE void keep(const Matrix& diagonals, int i, Diagonal<T> diagonal) {
    diagonals(0, i) = diagonal.exponent;
    diagonals(1, i) = diagonal.excess;
  }

  // Of the sum, which is the square of the spare matrix. Ends with a barrier.
  static INLINE void mend_diagonal(int n, const Pair& pair, const Matrix& diagonals) {
    each_row(n, [&](int i) {
      Diagonal<T> diagonal{diagonals(0, i), diagonals(1, i)};
      pair.sum(i, i) = diagonal.advance(pair.sum(i, i), cycles_through(n, i, pair.spare));
      keep(diagonals, i, diagonal);
    });
    block::sync();
  }

  // As far as this thread's rows go. `scales` is room for n numbers.
  template <class Input>
  static INLINE int balanced_bits(int n, const Input& a, Real* scales) {
    each_row(n, [&](int i) { scales[i] = Balancing<T>::scale_of(n, i, a); });
    block::sync();
    int bits = 0;
    each_row(n, [&](int i) {
      bits = max(bits, Balancing<T>::row_bits(n, i, a, [&](int k) { return scales[k]; }));
    });
    return bits;
  }

  // Leaves T - I in the sum. The padding never mixes with the matrix.
  static INLINE void polynomial(const Matrix& x, const Matrix& square, const Matrix& cube,
                                Halvings<T>& halvings, Shared& shared, Pair& pair) {
    square.assign_product(x, x);
    cube.assign_product(square, x);
    bool long_paths = false;
    cube.each([&](int i, int j) { long_paths |= is_long_path(x(i, j), square(i, j), cube(i, j)); });
    shared.square.post(square.norm_bits());
    shared.cube.post(cube.norm_bits());
    long_paths = block::any(long_paths);
    halvings.refine(shared.square.read(), shared.cube.read(), long_paths);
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
