// matrix_exp of matrices that fit shared memory five times, a block to a matrix.
#pragma once

#include "../../block/padded.hpp"
#include "../../thread_warp/exponential/steps.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// The `Work` of exponential/steps.hpp. Each function that writes ends with a barrier.
template <class T>
struct ExponentialInABlock {
  using Threads = Block;
  using Matrix = block::Padded<T>;

  int n;
  BlockMaximum* unused_maximum;
  Matrix sum, spare;
  Matrix x;  // Its first two rows come to hold each `Diagonal`.
  Matrix square, cube, factor;

  INLINE void set_factor(Matrix m) { factor.pieces = m.pieces; }
  INLINE void multiply(Matrix m, Matrix left) const { m.assign_product(left, factor); }
  INLINE void multiply_sum() {
    multiply(spare, sum);
    swap_if(true, sum.pieces, spare.pieces);
  }

  // The padding never mixes with the matrix.
  template <class Visit>
  INLINE void each(Visit visit) const {
    x.each([&](int i, int j) { visit([=](Matrix m) -> T& { return m(i, j); }, i == j); });
    Block::sync();
  }

  template <class Visit>
  INLINE void each_diagonal(Visit visit) const {
    Block::each(0, n, [&](int i) {
      Diagonal<T> diagonal{x(0, i), x(1, i)};
      visit(i, i, diagonal, sum(i, i));
      x(0, i) = diagonal.exponent, x(1, i) = diagonal.excess;
    });
    Block::sync();
  }

  INLINE int maximum(int value) { return (unused_maximum++)->of(value); }
  INLINE int norm_bits(Matrix m) { return maximum(m.norm_bits()); }

  INLINE bool has_long_paths() const {
    bool found = false;
    x.each([&](int i, int j) { found |= is_long_path(x(i, j), square(i, j), cube(i, j)); });
    return Block::any(found);
  }

  template <class Input>
  INLINE int balanced_bits(const Input& a) {
    auto* scales = reinterpret_cast<RealOf<T>*>(sum.pieces);
    Block::each(0, n, [&](int i) { scales[i] = Balancing<T>::scale_of(n, i, a); });
    Block::sync();
    int bits = 0;
    Block::each(0, n, [&](int i) {
      bits = max(bits, Balancing<T>::row_bits(n, i, a, [&](int k) { return scales[k]; }));
    });
    return maximum(bits);
  }
};

template <class Config>
struct BlockExponential : BlockKernel<Config, BlockExponential<Config>> {
  using T = typename Config::T;

  struct Shared {
    BlockMaximum maxima[4];
  };

  static INLINE int compute(BlockTask<Config> task, Shared& shared) {
    const int n = task.arguments.columns;
    const auto a = task.template input<0>();
    const auto store = [&](auto entry, int code = 0) {
      task.store(task.output(0, n, n), false, entry);
      return code;
    };
    const auto padded = [&](int i, int j) { return i < n && j < n ? a(i, j) : T{}; };
    const auto nth = [&](int place) { return block::Padded<T>(task.workspace, n, place); };
    ExponentialInABlock<T> work{n, shared.maxima, nth(0), nth(1), nth(2), nth(3), nth(4), nth(0)};
    int bits = 0;
    Block::transfer(n, n, a, [&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
    Halvings<T> halvings(work.maximum(bits));
    if (!halvings.finite) return store([](int, int) { return not_a_number<T>(); }, n + 1);
    if (halvings.wants_balancing()) halvings.limit(work.balanced_bits(a));
    work.x.assign([&](int i, int j) { return scale(padded(i, j), halvings.factor); });
    taylor_polynomial(work, halvings);
    square_repeatedly(work, halvings.count);
    return store([&](int i, int j) { return work.sum(i, j); });
  }
};

}  // namespace xla_linalg
