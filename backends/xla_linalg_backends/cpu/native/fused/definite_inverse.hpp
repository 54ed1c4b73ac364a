// The inverse from the factors of definite.hpp, as V D^-1 V^T for L^T V = I. Solving with L instead
// would not bound the residual. V lies in the result's upper triangle until that is overwritten.
//
// A row has the inverse, the factors, and the pivots' reciprocals. The argument is the order.
#pragma once

#include "contractions.hpp"

namespace xla_linalg::fused {

template <class E>
class DefiniteInverse {
  using Real = Pack<E>;
  using Block = Sums<E, 2, 3>;

 public:
  // The left factors of the sums of two rows. cpu/tuning.py has no larger order.
  using Lines = Real[96][2][packs_together];

  INLINE DefiniteInverse(char* packs, const int* row, int n, Lines& lines)
      : packs_(packs), n_(n), x_(row), lu_(row + n * n), inverses_(lu_ + n * n), lines_(lines) {}

  // Both take two rows at a time. If the order is odd, the first row is its own partner.
  INLINE void invert() {
    for (int j = 0; j < n_; ++j) {
      for (int i = j; i < min(j + 3, n_); ++i) {
        each_pack([&](int pack) { set_pack(slot(x_, i, j), pack, Real(E(i == j))); });
      }
    }
    for (int second = n_ - 1; second >= 0; second -= 2) substitute(max(second - 1, 0), second);
    for (int second = 1 - n_ % 2; second < n_; second += 2) multiply(max(second - 1, 0), second);
  }

 private:
  INLINE char* slot(const int* matrix, int i, int j) const { return packs_ + matrix[i * n_ + j]; }

  // Finds two rows of V from those below them.
  INLINE void substitute(int first, int second) {
    for (int k = second; k < n_; ++k) {
      each_pack([&](int pack) {
        lines_[k][0][pack] = -get_pack<E>(slot(lu_, k, first), pack);
        lines_[k][1][pack] = -get_pack<E>(slot(lu_, k, second), pack);
      });
    }
    const Real* between = lines_[second][0];
    if (first < second)
      each_pack([&](int pack) { set_pack(slot(x_, first, second), pack, between[pack]); });
    for (int j = second + 1; j < n_; j += 3) {
      const int columns[] = {j, min(j + 1, n_ - 1), min(j + 2, n_ - 1)};
      Block sums;
      add_products(sums, second + 1, columns[2] + 1, n_, columns[0], columns[1], columns[2]);
      each_column([&](int c, int pack) {
        const Real lower = sums.at[1][c][pack],
                   upper = fma(between[pack], lower, sums.at[0][c][pack]);
        set_pack(slot(x_, first, columns[c]), pack, upper);
        set_pack(slot(x_, second, columns[c]), pack, lower);
      });
    }
  }

  // Finds two rows of the inverse up to the diagonal, and mirrors them. Later rows need none of the
  // entries of V that this overwrites.
  INLINE void multiply(int first, int second) {
    for (int k = first; k < n_; ++k) {
      each_pack([&](int pack) {
        const Real inverse = get_pack<E>(packs_ + inverses_[k], pack);
        lines_[k][0][pack] = get_pack<E>(slot(x_, first, k), pack) * inverse;
        lines_[k][1][pack] = get_pack<E>(slot(x_, second, k), pack) * inverse;
      });
    }
    for (int j = second; j >= 0; j -= 3) {
      const int columns[] = {j, max(j - 1, 0), max(j - 2, 0)};
      Block sums;
      add_products(sums, first, n_, 1, columns[0] * n_, columns[1] * n_, columns[2] * n_);
      each_column([&](int c, int pack) {
        const auto set = [&](int i, Real x) {
          set_pack(slot(x_, i, columns[c]), pack, x), set_pack(slot(x_, columns[c], i), pack, x);
        };
        set(first, sums.at[0][c][pack]), set(second, sums.at[1][c][pack]);
      });
    }
  }

  // Term k multiplies the lines by three entries of V, which are a, b and c beyond entry k stride.
  INLINE void add_products(Block& sums, int first, int end, Index stride, Index a, Index b,
                           Index c) const {
    const int* v = x_ + first * stride;
#pragma GCC unroll 1
    for (int k = first; k < end; ++k, v += stride) {
      const char* right[] = {packs_ + v[a], packs_ + v[b], packs_ + v[c]};
      sums.each([&](int r, int column, int pack) {
        const char* left = reinterpret_cast<const char*>(lines_[k][r]);
        Real& sum = sums.at[r][column][pack];
        sum = fma(load_once<E>(left, pack), load_once<E>(right[column], pack), sum);
      });
    }
  }

  template <class Visit>
  static INLINE void each_column(Visit visit) {
    visit(0, 0), visit(0, 1), visit(1, 0), visit(1, 1), visit(2, 0), visit(2, 1);
  }

  char* packs_;
  int n_;
  const int *x_, *lu_, *inverses_;
  Lines& lines_;
};

template <class E>
ROUTINE void invert_definite(const Instruction& instruction, Machine& machine) {
  const int n = instruction.arguments[0];
  typename DefiniteInverse<E>::Lines lines;
  each_pair_of_packs<E>(instruction, machine, [n, &lines](char* packs, const int* row) {
    DefiniteInverse<E>(packs, row, n, lines).invert();
  });
}

}  // namespace xla_linalg::fused
