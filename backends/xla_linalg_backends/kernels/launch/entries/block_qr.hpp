// geqrf of matrices of any shape, a block to a matrix.
#pragma once

#include "../../block/reflection.hpp"
#include "../../thread_warp/reflector.hpp"

namespace xla_linalg {

template <class Config>
struct BlockQr {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  static constexpr int width = Config::width;
  using Panel = block::Panel<T, width>;
  using Row = Group<width>;  // lanes that lie along one row of the panel

  struct Shared {
    block::Reflection<T, width> reflection;
    BlockMaximum exponents;
    T sums[block::most_warps][width];
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, char* dynamic_shared,
                         Index matrix) {
    const int m = arguments.rows, n = arguments.columns, steps = min(m, n);
    const block::Workspace<T, Config::resident> work(
        output_matrix<T>(arguments.outputs[0], matrix, m, n), m, n, dynamic_shared);
    const auto packed = work.matrix;
    const auto taus = output_matrix<T>(arguments.outputs[1], matrix, 1, steps);
    const bool finite =
        block::copy_finite(m, n, input_matrix<typename Config::A>(arguments, 0, matrix), packed);
    block::write_info(arguments.info, matrix, finite ? 0 : n + 1);
    if (!finite) {
      work.finish(true);
      block::fill_with_nan(1, steps, taus);
      return;
    }
    Panel panel(work.rest);
    for (int k = 0; k < steps; k += width) {
      const auto corner = packed.from(k, k);
      panel.load(m - k, steps - k, corner);
      block::sync();
      const Reflector<T> own = factor(panel, shared);
      block::sync();
      panel.for_entries([&](int i, int j, T& value) {
        const T v = choose(i > j, own.entry(value), choose(i == j, T{1}, T{}));
        corner(i, j) = choose(i > j, v, choose(i == j, T{own.beta}, value));
        value = v;
      });
      if (block::thread() < width) shared.reflection.taus[block::thread()] = {conjugate(own.tau)};
      if (block::thread() < panel.width) taus(0, k + block::thread()) = own.tau;
      block::sync();
      shared.reflection.template apply<true, Config::span>(panel, corner.from(0, panel.width),
                                                           n - k - panel.width);
      block::sync();
    }
    work.finish(false);
  }

  // Unblocked QR, with each thread on part of one column, whose reflector it returns. A column
  // stays as its reflector found it, so that nobody writes what the others read.
  static INLINE Reflector<T> factor(const Panel& panel, Shared& shared) {
    const int j = Row::rank(), part = block::thread() / width, parts = Block::threads() / width;
    Reflector<T> own{};
    int bits = 0;
    for (int i = part; i < panel.rows; i += parts) bits = max(bits, exponent_bits(panel(i, j)));
#pragma unroll 1
    for (int k = 0; k < panel.width; ++k) {
      const RealOf<T> factor = Scaling<RealOf<T>>(shared.exponents.of(j == k ? bits : 0)).factor;
      // One pass gives column k its squared norm, and the others their products with it.
      const RealOf<T> own_factor = j == k ? factor : 1;
      T sum{};
#pragma unroll 4
      for (int i = k + 1 + part; i < panel.rows; i += parts) {
        sum =
            add_product(sum, conjugate(scale(panel(i, k), factor)), scale(panel(i, j), own_factor));
      }
      const T head = panel(k, k), top = panel(k, j);
      sum = column_total(sum, shared);
      RealOf<T> tail = Row::broadcast(real_part(sum), k);
      if (tail == 0) tail = least_tail(panel, k);
      const auto reflector = Reflector<T>::of(head, tail, factor);
      if (j == k) own = reflector;
      if (j <= k) continue;
      const T y =
          multiply(conjugate(reflector.tau), add_product(top, conjugate(reflector.inverse), sum));
      if (part == 0) panel(k, j) = add(top, negate(y));
      bits = update_column(panel, reflector, y, k, k + 1 + part, parts);
    }
    return own;
  }

  // Collective.
  static INLINE RealOf<T> least_tail(const Panel& panel, int k) {
    int bits = 0;
#pragma unroll 1
    for (int i = k + 1 + block::thread(); i < panel.rows; i += Block::threads()) {
      bits |= exponent_bits(panel(i, k));
    }
    return Reflector<T>::least_tail(block::any(bits != 0) ? 0x7fffffff : 0);
  }

  // Collective.
  static INLINE T column_total(T sum, Shared& shared) {
#pragma unroll
    for (int distance = width; distance < 32; distance *= 2) {
      sum = add(sum, Group<32>::broadcast(sum, warp::lane() ^ distance));
    }
    if (warp::lane() < width) shared.sums[Block::warp_index()][warp::lane()] = sum;
    block::sync();
    T total{};
#pragma unroll 4
    for (int w = 0; w < block::warps(); ++w) total = add(total, shared.sums[w][Row::rank()]);
    return total;
  }

  // Subtracts y v from this thread's rows of its column, and returns their greatest exponent bits.
  static INLINE int update_column(const Panel& panel, const Reflector<T>& reflector, T y, int k,
                                  int first, int step) {
    constexpr int depth = 4;
    const int j = Row::rank();
    int bits = 0;
#pragma unroll 1
    for (int i = first; i < panel.rows; i += depth * step) {
      T values[depth];
#pragma unroll
      for (int d = 0; d < depth; ++d) {
        const int row = i + d * step < panel.rows ? i + d * step : i;
        values[d] = subtract_product(panel(row, j), reflector.entry(panel(row, k)), y);
        bits = max(bits, exponent_bits(values[d]));
      }
#pragma unroll
      for (int d = 0; d < depth; ++d) {
        if (i + d * step < panel.rows) panel(i + d * step, j) = values[d];
      }
    }
    return bits;
  }
};

}  // namespace xla_linalg
