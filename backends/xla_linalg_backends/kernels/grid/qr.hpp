// Householder QR of a panel in registers, a block to a matrix.
#pragma once

#include "../scalar/chunk.hpp"
#include "../thread_warp/reflector.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// Operand 0 is the panel's columns, whose diagonal starts in row number 0. They become V whole,
// with its zeros and ones, so that products can read it. Operand 1 gets the columns of R, with V
// below them if number 1 says so, and operand 2 the taus.
//
// A thread has `Config::slots` entries of one column. The `Config::width` lanes that lie along a
// row are a group, and the rows go to the groups in turn. There are at least four groups.
template <class Config>
struct QrPanel : Kernel<Config, QrPanel<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  static constexpr int width = Config::width;
  static constexpr Exactly<Config::slots> slots{};
  using Row = Group<width>;

  // A group's part of the column that is being reflected. The padding keeps banks apart.
  struct alignas(16) Line {
    T at[Config::slots + widest_chunk<T>];
  };

  // Consecutive steps use different halves, so that each needs only one barrier.
  struct Shared {
    T sums[2][block::most_warps][width], tops[2][width];
    BlockMaximum maximum;
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const int first = task.number(0), j = Row::rank();
    const auto whole = task.operand(0), whole_r = task.operand(1);
    const auto a = whole.from(first, 0), r = whole_r.from(first, 0);
    const int group = Block::rank() / width, groups = Block::threads() / width;
    const bool exists = j < a.columns, packs = task.number(1);
    Block::transfer(
        first, a.columns, [&](int i, int j) { return whole(i, j); },
        [&](int i, int j, T x) { whole_r(i, j) = x, whole(i, j) = T{}; });
    T x[slots] = {};
    each_row(a, 0, [&](int s, T& entry) { x[s] = entry; });
    Line& v = reinterpret_cast<Line*>(task.workspace)[group];
    T own_inverse{};  // turns this thread's entries into those of V, once their step has passed
#pragma unroll 1
    for (int k = 0; k < a.columns; ++k) {
      Exactly<ceil_div(width, 4)>{}.each_from(0, [&](int s) {
        if (group + s * groups == k) shared.tops[k % 2][j] = x[s], x[s] = T{};
      });
      T sum = project(x, v, k, shared.sums[k % 2]);
      const T top = shared.tops[k % 2][j], head = shared.tops[k % 2][k];
      Real factor = 1, tail = Row::broadcast(real_part(sum), k);
      if (Row::any_in_lockstep(j >= k && needs_scaling(j == k, top, sum))) {
        int bits = 0;
        slots.each_from(0, [&](int s) { bits = max(bits, exponent_bits(x[s])); });
        bits = shared.maximum.of(j == k ? bits : 0);
        factor = Scaling<Real>(max(bits, exponent_bits(head))).factor;
        if (j == k) slots.each_from(0, [&](int s) { x[s] = scale(x[s], factor); });
        sum = project(x, v, k, shared.sums[k % 2]);
        tail = Row::broadcast(real_part(sum), k) + Reflector<T>::least_tail(bits);
      }
      const auto reflector = Reflector<T>::of(head, tail, factor);
      const T y =
          multiply(conjugate(reflector.tau), add_product(top, conjugate(reflector.inverse), sum));
      if (j == k) own_inverse = reflector.inverse;
      if (group == 0 && exists) {
        const T of_v = multiply(top, own_inverse), beta = from_real<T>(reflector.beta);
        a(k, j) = choose(j < k, of_v, from_real<T>(j == k));
        r(k, j) =
            choose(j < k, choose(packs, of_v, T{}), choose(j == k, beta, add(top, negate(y))));
        if (j == k) task.operand(2)(0, k) = reflector.tau;
      }
      const T multiple = choose(j > k, multiply(reflector.inverse, y), T{});
      forget_memory();  // It stops the compiler from keeping all of v in registers.
      slots.each_from(0, [&](int s) { x[s] = subtract_product(x[s], v.at[s], multiple); });
    }
    slots.each_from(0, [&](int s) { x[s] = multiply(x[s], own_inverse); });
    each_row(a, a.columns, [&](int s, T& entry) { entry = x[s]; });
    each_row(r, a.columns, [&](int s, T& entry) { entry = choose(packs, x[s], T{}); });
  }

 private:
  // Calls `visit(slot, entry)` for this thread's entries from a row on, which is in the top square.
  template <class Visit>
  static INLINE void each_row(Matrix<T> a, int first, Visit visit) {
    // Nothing is to stay in registers from one call to the next.
    const unsigned lane = warp::opaque_lane();
    const int j = lane % width, groups = Block::threads() / width;
    int i = (32 * Block::warp_index() + lane) / width;
    const int end = j < a.columns ? a.rows : 0;
    T* entry = &a(i, j);
#pragma unroll
    for (int s = 0; s < slots; ++s, i += groups, entry += groups * a.down) {
      if ((s >= width / 4 || i >= first) && i < end) visit(s, *entry);
    }
  }

  // Collective. Copies column k to v, and returns v^H times this thread's column.
  static INLINE T project(const T (&x)[Config::slots], Line& v, int k, T (*of_warps)[width]) {
    warp::sync();
    if (Row::rank() == k) slots.each_from(0, [&](int s) { v.at[s] = x[s]; });
    warp::sync();
    T chains[4] = {};
    slots.each_from(
        0, [&](int s) { chains[s % 4] = add_product(chains[s % 4], conjugate(v.at[s]), x[s]); });
    T sum = add(add(chains[0], chains[1]), add(chains[2], chains[3]));
#pragma unroll
    for (int distance = width; distance < 32; distance *= 2) {
      sum = add(sum, Group<32>::broadcast(sum, warp::lane() ^ distance));
    }
    if (warp::lane() < width) of_warps[Block::warp_index()][warp::lane()] = sum;
    Block::sync();
    sum = T{};
#pragma unroll 4
    for (int w = 0; w < block::warps(); ++w) sum = add(sum, of_warps[w][Row::rank()]);
    return sum;
  }

  // Whether a step on the columns as they are could come near overflow or underflow.
  static INLINE bool needs_scaling(bool is_reflected, T top, T sum) {
    const Real size = taxicab_norm(sum) + (is_reflected ? squared_modulus(top) : taxicab_norm(top));
    if (is_reflected) return !(real_part(sum) > Real(0x1p-40) && size < Real(0x1p40));
    return size != 0 && !(size > Real(0x1p-80) && size < Real(0x1p80));
  }
};

}  // namespace xla_linalg::grid
