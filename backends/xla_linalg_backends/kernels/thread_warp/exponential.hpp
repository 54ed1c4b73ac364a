// The exponential of a matrix whose rows fit a lane's registers four times over.
#pragma once

#include "exponential/steps.hpp"
#include "product.hpp"

namespace xla_linalg {

// The `Work` of exponential/steps.hpp. A lane has the same rows of each matrix.
template <class T, int N, class Group>
struct ExponentialInRegisters {
  using Threads = Group;
  using Matrix = Fragment<T, N, N, Group>;
  static constexpr int n = N;

  SharedFragment<T, N, N, Group> factor;
  Matrix x, square, cube, sum;
  Diagonal<T> diagonals[Matrix::slots];

  INLINE void set_factor(const Matrix& m) const { copy(m, factor); }
  INLINE void multiply_sum() { sum = product(sum, factor); }
  INLINE void multiply(Matrix& m, const Matrix& left) const {
    Group::sync();  // It stops the compiler from keeping the whole factor in registers.
    m = product(left, factor);
  }

  template <class Visit>
  INLINE void each(Visit visit) {
    x.each_index([&](int r, int j) {
      visit([=](Matrix& m) -> T& { return m.at[r][j]; }, Group::global_index(r) == j);
    });
    Group::sync();
  }

  template <class Visit>
  INLINE void each_diagonal(Visit visit) {
    sum.slots_from(0, [&](int r) {
      T entry = sum.diagonal(r);
      visit(r, Matrix::line(r), diagonals[r], entry);
      sum.columns.each_from(0, [&](int j) {
        sum.at[r][j] = choose(Group::global_index(r) == j, entry, sum.at[r][j]);
      });
    });
  }

  static INLINE int norm_bits(const Matrix& m) {
    RealOf<T> sums[Matrix::slots] = {};
    m.each_index([&](int r, int j) { sums[r] += taxicab_norm(m.at[r][j]); });
    int bits = 0;
    m.slots_from(0, [&](int r) { bits = max(bits, exponent_bits(sums[r])); });
    return Group::maximum(bits);
  }

  INLINE bool has_long_paths() {
    if (N <= 3) return false;
    bool has_zero = false, found = false;
    square.each([&](int, int, T entry) { has_zero |= is_zero(entry); });
    if (has_zero) {
      x.each_index(
          [&](int r, int j) { found |= is_long_path(x.at[r][j], square.at[r][j], cube.at[r][j]); });
    }
    return Group::any(found);
  }
};

// Collective. x has the rows of a.
template <class T, int N, class Group>
INLINE Halvings<T> first_halvings(const Fragment<T, N, N, Group>& x,
                                  SharedFragment<T, N, N, Group> a) {
  int bits = 0, balanced_bits = 0;
  x.each_index([&](int r, int j) { bits = max(bits, exponent_bits(x.at[r][j])); });
  Halvings<T> halvings(Group::maximum(bits));
  // Each scale is computed where it is used, since there is no memory to keep them in.
  const auto scales = [&](int k) { return Balancing<T>::scale_of(N, k, a); };
#pragma unroll 1
  for (int r = 0; r < x.slots && halvings.wants_balancing(); ++r) {
    balanced_bits = max(balanced_bits, Balancing<T>::row_bits(N, x.line(r), a, scales));
  }
  halvings.limit(Group::maximum(balanced_bits));
  return halvings;
}

// Collective. Replaces a by its exponential, and returns the failure code. A group that is not
// `active` does not keep its warp squaring.
template <class T, int N, class Group>
INLINE int matrix_exp(SharedFragment<T, N, N, Group> a, bool active = true) {
  ExponentialInRegisters<T, N, Group> work{a, to_rows(a)};
  Halvings<T> halvings = first_halvings(work.x, a);
  work.x.scale_by(halvings.factor);
  taylor_polynomial(work, halvings);
  const int squarings = !halvings.finite ? -1 : active ? halvings.count : 0;
  square_repeatedly(work, squarings);
  return squarings < 0 ? N + 1 : 0;
}

}  // namespace xla_linalg
