// The Frechet derivative of the exponential of A along E (Al-Mohy and Higham, 2009).
//
// Each matrix of exponential/steps.hpp is paired with its derivative, and A alone sets the scaling.
// That takes three products of order n where exp([[A, E], [0, A]]) takes the work of eight.
#pragma once

#include "../launch/entries/block_exponential.hpp"
#include "../thread_warp/exponential.hpp"
#include "program.hpp"

namespace xla_linalg {

template <class Matrix>
struct WithTangent {
  Matrix &value, &tangent;

  INLINE auto diagonal(int slot) const { return value.diagonal(slot); }
};

// The `Work` of exponential/steps.hpp, from one for the values and one for their derivatives.
template <class Work>
struct PairedExponential {
  using Threads = typename Work::Threads;
  using Pair = WithTangent<typename Work::Matrix>;

  Work &value, &tangent;
  const int n = value.n;
  const decltype(Work::factor)& factor = value.factor;
  Pair x{value.x, tangent.x}, square{value.square, tangent.square};
  Pair cube{value.cube, tangent.cube}, sum{value.sum, tangent.sum};

  INLINE void set_factor(Pair m) { value.set_factor(m.value), tangent.set_factor(m.tangent); }
  INLINE void multiply(Pair m, Pair left) {
    Threads::sync();  // It stops the compiler from keeping the whole factor in registers.
    multiply_pair(m, left, value.factor, tangent.factor);
  }
  INLINE void multiply_sum() { multiply_sums(value, tangent); }
  INLINE int norm_bits(Pair m) { return value.norm_bits(m.value); }
  INLINE bool has_long_paths() { return value.has_long_paths(); }

  template <class Visit>
  INLINE void each(Visit visit) {
    value.each([&](auto entry, bool on_diagonal) {
      visit([=](Pair m) -> auto& { return entry(m.value); }, on_diagonal);
      visit([=](Pair m) -> auto& { return entry(m.tangent); }, false);
    });
  }

  template <class Visit>
  INLINE void each_diagonal(Visit visit) {
    value.each_diagonal(visit);
  }
};

// Collective. From A and E as the two `x`, leaves the derivative as the tangent's sum and factor.
template <class T, class Work>
INLINE void differentiate(Work& value, Work& tangent, Halvings<T> halvings, bool active) {
  PairedExponential<Work> work{value, tangent};
  work.each([&](auto entry, bool) { entry(work.x) = scale(entry(work.x), halvings.factor); });
  taylor_polynomial(work, halvings);
  square_repeatedly(work, halvings.finite && active ? halvings.count : 0);
}

// In registers.

template <class Matrix, class T, int N, class Lanes>
INLINE void multiply_pair(WithTangent<Matrix> m, WithTangent<Matrix> left,
                          SharedFragment<T, N, N, Lanes> right,
                          SharedFragment<T, N, N, Lanes> tangent) {
  Matrix sum{}, dsum{};
  UNROLLED(k, N) {
    T row[N], drow[N];
    right.read_row(k, row), tangent.read_row(k, drow);
    sum.each_index([&](int r, int j) {
      sum.at[r][j] = add_product(sum.at[r][j], left.value.at[r][k], row[j]);
      dsum.at[r][j] = add_product(dsum.at[r][j], left.tangent.at[r][k], row[j]);
      dsum.at[r][j] = add_product(dsum.at[r][j], left.value.at[r][k], drow[j]);
    });
  }
  m.value = sum, m.tangent = dsum;
}

template <class T, int N, class Lanes>
INLINE void multiply_sums(ExponentialInRegisters<T, N, Lanes>& value,
                          ExponentialInRegisters<T, N, Lanes>& tangent) {
  const WithTangent<Fragment<T, N, N, Lanes>> sum{value.sum, tangent.sum};
  multiply_pair(sum, sum, value.factor, tangent.factor);
}

// Collective. Replaces e by the derivative, which is NaN unless a is finite. It overwrites a.
template <class T, int N, class Lanes>
INLINE int exponential_along(SharedFragment<T, N, N, Lanes> a, SharedFragment<T, N, N, Lanes> e,
                             bool active) {
  ExponentialInRegisters<T, N, Lanes> value{a, to_rows(a)}, tangent{e, to_rows(e)};
  differentiate(value, tangent, first_halvings(value.x, a), active);
  return 0;
}

// In shared memory.

template <class T>
INLINE void multiply_pair(WithTangent<block::Padded<T>> m, WithTangent<block::Padded<T>> left,
                          block::Padded<T> right, block::Padded<T> tangent) {
  m.tangent.assign_product(left.tangent, right);
  m.tangent.template assign_product<true>(left.value, tangent);
  m.value.assign_product(left.value, right);
}

// The old tangent's memory is free by the time that the new value is formed.
template <class T>
INLINE void multiply_sums(ExponentialInABlock<T>& value, ExponentialInABlock<T>& tangent) {
  multiply_pair<T>({tangent.sum, value.spare}, {value.sum, tangent.sum}, value.factor,
                   tangent.factor);
  swap_if(true, tangent.sum.pieces, value.spare.pieces);
  swap_if(true, value.sum.pieces, value.spare.pieces);
}

template <class T, int N>
struct PairedExponentialWorkspace {
  static constexpr int side = block::Padded<T>::side, order = ceil_div(N, side) * side;

  alignas(16) char matrices[9 * order * order * sizeof(T)];
  BlockMaximum maxima[4];
};

// Collective. The block must be a single warp.
template <class T, int N>
INLINE auto exponential_along(const ColumnFragment<T, N, N, Group<32>>& a,
                              const ColumnFragment<T, N, N, Group<32>>& e,
                              PairedExponentialWorkspace<T, N>& workspace) {
  const auto nth = [&](int place) { return block::Padded<T>(workspace.matrices, N, place); };
  ExponentialInABlock<T> value{N, workspace.maxima, nth(0), nth(1), nth(2), nth(3), nth(4), nth(0)};
  ExponentialInABlock<T> tangent{N, nullptr, nth(5), nth(1), nth(6), nth(7), nth(8), nth(5)};
  if constexpr (N % block::Padded<T>::side != 0) {
    value.x.each([&](int i, int j) { value.x(i, j) = tangent.x(i, j) = T{}; });
    Block::sync();
  }
  int bits = 0;
  if (const int j = warp::lane(); j < N) {
    UNROLLED(i, N) {
      value.x(i, j) = a.at[0][i], tangent.x(i, j) = e.at[0][i];
      bits = max(bits, exponent_bits(a.at[0][i]));
    }
  }
  Halvings<T> halvings(value.maximum(bits));  // It passes a barrier.
  if (halvings.wants_balancing()) halvings.limit(value.balanced_bits(value.x));
  differentiate(value, tangent, halvings, true);
  ColumnFragment<T, N, N, Group<32>> result;
  UNROLLED(i, N) result.at[0][i] = tangent.sum(i, own<Group<32>, N>(0));
  return result;
}

}  // namespace xla_linalg
