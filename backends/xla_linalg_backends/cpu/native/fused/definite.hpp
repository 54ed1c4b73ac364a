// LU factors of the real matrices that turn out to be symmetric and positive definite. These need
// no pivoting, and L is U^T D^-1, so half of the products do. It works in the slots, with no copy.
//
// A row has both factors in one matrix, the pivots' reciprocals, the determinant, its logarithm, a
// mark for the matrices that it could factor, and then the matrix. The argument is the order.
#pragma once

#include "../elementary/logarithm.hpp"
#include "contractions.hpp"
#include "kernels/thread_warp/determinant.hpp"
#include "packwise.hpp"

namespace xla_linalg::fused {

template <class E>
constexpr E pivot_range = by_precision<E>(0x1p100, 0x1p900);

// A pivot that is small beside the diagonal so far may be what rounding has left of a zero.
// Pivoting then decides, so that the same matrices are singular as in the plain call.
template <class E>
INLINE Mask is_safe_pivot(Pack<E> pivot, Pack<E> largest) {
  return pivot > largest * by_precision<E>(0x1p-12, 0x1p-26) && pivot < pivot_range<E>;
}

template <class E>
class DefiniteLu {
  using Real = Pack<E>;

 public:
  INLINE DefiniteLu(char* packs, const int* row, int n)
      : packs_(packs), n_(n), lu_(row), inverses_(row + n * n), a_(inverses_ + n + 3) {}

  // It takes two columns at a time, and stops once no matrix is left.
  INLINE void factor() {
    if (n_ % 2) factor_first_column();
    for (int j = n_ % 2; j < n_ && any(passed[0] || passed[1]); j += 2) {
      factor_corner(j);
      int i = j + 2;
      for (; n_ - i > 4 || n_ - i == 3; i += 3) factor_rows<3>(i, j);
      for (; i < n_; i += 2) factor_rows<2>(i, j);
    }
  }

  INLINE void set_determinants() const {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_together; ++pack) {
      if (!any(passed[pack])) continue;
      Determinant<Real> determinant;
      for (int k = 0; k < n_; ++k) determinant.include(get_pack<E>(slot(lu_, k, k), pack));
      determinant.template combine<Thread>(0, 0, n_);
      set_pack(packs_ + inverses_[n_], pack, determinant.value());
      set_pack(packs_ + inverses_[n_ + 1], pack, determinant.log_modulus());
    }
  }

  Mask passed[packs_together] = {true, true};

 private:
  INLINE char* slot(const int* matrix, Index i, Index j) const {
    return packs_ + matrix[i * n_ + j];
  }

  INLINE void factor_first_column() {
    each_pack([&](int pack) { first_[pack] = set_pivot(0, pack, entry(0, 0, pack)); });
    for (int i = 1; i < n_; ++i) {
      each_pack([&](int pack) { set_entries(i, 0, pack, entry(i, 0, pack), first_[pack]); });
    }
  }

  INLINE void factor_corner(int j) {
    Sums<E, 2, 2> sums;
    add_products(sums, j, j);
    each_pack([&](int pack) {
      first_[pack] = set_pivot(j, pack, entry(j, j, pack) - sums.at[0][0][pack]);
      const Real u = above_[pack] = entry(j + 1, j, pack) - sums.at[0][1][pack];
      const Real l = set_entries(j + 1, j, pack, u, first_[pack]);
      second_[pack] =
          set_pivot(j + 1, pack, entry(j + 1, j + 1, pack) - fma(l, u, sums.at[1][1][pack]));
    });
  }

  template <int Rows>
  INLINE void factor_rows(int first, int j) {
    Sums<E, 2, Rows> sums;
    add_products(sums, first, j);
    // With a loop here, GCC would keep the sums in memory.
    const auto finish = [&](int r) { finish_row(first + r, j, sums.at[0][r], sums.at[1][r]); };
    finish(0), finish(1);
    if constexpr (Rows == 3) finish(2);
  }

  INLINE void finish_row(int i, int j, const Real* left, const Real* right) {
    const Offsets<2> a(a_ + i * n_ + j), l(lu_ + i * n_ + j);
    const int *mirrored = a_ + j * n_ + i, *u = lu_ + j * n_ + i;
    const Index mirrors[] = {mirrored[0], mirrored[n_]}, uppers[] = {u[0], u[n_]};
    each_pack([&](int pack) {
      const auto eliminate = [&](int c, Real sum, Real inverse) {
        const Real x = get_pack<E>(packs_ + a.at[c], pack);
        passed[pack] = passed[pack] && x == get_pack<E>(packs_ + mirrors[c], pack);
        set_pack(packs_ + uppers[c], pack, x - sum);
        set_pack(packs_ + l.at[c], pack, (x - sum) * inverse);
        return (x - sum) * inverse;
      };
      const Real multiplier = eliminate(0, left[pack], first_[pack]);
      eliminate(1, fma(multiplier, above_[pack], right[pack]), second_[pack]);
    });
  }

  // What the first j steps subtract from the block of two columns at entry (i, j), by columns.
  template <int Rows>
  INLINE void add_products(Sums<E, 2, Rows>& sums, int i, int j) const {
    const int *l = lu_ + i * n_, *end = l + j, *u = lu_ + j;
#pragma GCC unroll 1
    for (; l != end; ++l, u += n_) {
      const Offsets<2> columns(u);
      Index factors[2 + Rows] = {columns.at[0], columns.at[1]};
#pragma GCC unroll 3
      for (int r = 0; r < Rows; ++r) factors[2 + r] = l[r * n_];
      sums.add_term(packs_, factors);
    }
  }

  // Of A. A matrix whose mirrored entry differs has failed.
  INLINE Real entry(int i, int j, int pack) {
    const Real x = get_pack<E>(slot(a_, i, j), pack);
    passed[pack] = passed[pack] && x == get_pack<E>(slot(a_, j, i), pack);
    return x;
  }

  // Returns its reciprocal. An entry that is not finite spoils some pivot.
  INLINE Real set_pivot(int k, int pack, Real pivot) {
    largest_[pack] = max(largest_[pack], get_pack<E>(slot(a_, k, k), pack));
    passed[pack] = passed[pack] && is_safe_pivot(pivot, largest_[pack]);
    set_pack(slot(lu_, k, k), pack, pivot);
    set_pack(packs_ + inverses_[k], pack, 1 / pivot);
    return 1 / pivot;
  }

  // Sets U[j, i], and returns L[i, j].
  INLINE Real set_entries(int i, int j, int pack, Real u, Real inverse) const {
    set_pack(slot(lu_, j, i), pack, u);
    set_pack(slot(lu_, i, j), pack, u * inverse);
    return u * inverse;
  }

  char* packs_;
  Index n_;
  const int *lu_, *inverses_, *a_;
  Real first_[packs_together], second_[packs_together];  // the inverse pivots of two columns
  Real above_[packs_together];                           // the entry of U between those
  Real largest_[packs_together] = {1 / pivot_range<E>, 1 / pivot_range<E>};
};

template <class E>
ROUTINE void factor_definite(const Instruction& instruction, Machine& machine) {
  const int n = instruction.arguments[0];
  each_row(instruction, machine, [=](char* block, const int* row) {
    const Column<E, Mask> marks(block, Offsets<1>(row + n * n + n + 2).at);
#pragma GCC unroll 1
    for (int first = 0; first < packs_of<E>; first += packs_together) {
      DefiniteLu<E> lu(block + first * vector_bytes, row, n);
      lu.factor();
      lu.set_determinants();
      marks.set(first, lu.passed[0]), marks.set(first + 1, lu.passed[1]);
    }
  });
}

}  // namespace xla_linalg::fused
