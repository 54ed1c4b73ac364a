// LU factors without pivoting, of the complex matrices that are nearly Hermitian and positive
// definite. A computed covariance is seldom exactly Hermitian, so both triangles are factored.
//
// If each column of L D is close to the conjugate of U's row, the products that leave a diagonal
// entry are positive. They then cannot exceed it, and so the factors do not grow.
//
// A row is as in definite.hpp, with the determinant's sign before its logarithm. The second
// argument says whether those three are needed.
#pragma once

#include "definite.hpp"

namespace xla_linalg::fused {

template <class E>
class HermitianLu {
  using Real = Pack<E>;
  using T = Complex<Real>;
  using Packs = T[packs_together];

 public:
  INLINE HermitianLu(char* packs, const int* row, int n)
      : packs_(packs), n_(n), lu_(row), inverses_(row + 2 * n * n), a_(inverses_ + 2 * n + 6) {}

  // Step k finishes column k and row k. It stops once no matrix is left.
  INLINE void factor() {
    for (int k = 0; k < n_; ++k) {
      set_pivot(k);
      if (!any(passed[0] || passed[1])) return;
      for (int i = k + 1; i < n_; ++i) set_pair(i, k);
    }
  }

  INLINE void set_determinants() const {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_together; ++pack) {
      if (!any(passed[pack])) continue;
      Determinant<T> determinant;
      for (int k = 0; k < n_; ++k) determinant.include(slots(lu_, k, k).get(pack));
      determinant.template combine<Thread>(0, 0, n_);
      slots(inverses_, 0, n_).set(pack, determinant.value());
      slots(inverses_, 0, n_ + 1).set(pack, determinant.sign());
      set_pack(packs_ + inverses_[2 * n_ + 4], pack, determinant.log_modulus());
    }
  }

  Mask passed[packs_together] = {true, true};

 private:
  static constexpr E most_skew = 0x1p-6;  // relative to the pivot

  INLINE Column<E, T> slots(const int* matrix, Index i, Index j) const {
    return {packs_, Offsets<2>(matrix + 2 * (i * n_ + j)).at};
  }

  INLINE void load(Packs& x, const int* matrix, Index i, Index j) const {
    const Column<E, T> own = slots(matrix, i, j);
    each_pack([&](int pack) {
      x[pack] = {load_once<E>(own.re.slot, pack), load_once<E>(own.im.slot, pack)};
    });
  }

  // Subtracts L[i, p] U[p, j].
  INLINE void eliminate(Packs& x, int i, int p, int j) const {
    Packs l, u;
    load(l, lu_, i, p), load(u, lu_, p, j);
    each_pack([&](int pack) {
      Vector<E>&re = x[pack].re.lanes, &im = x[pack].im.lanes;
      re -= l[pack].re.lanes * u[pack].re.lanes, im -= l[pack].re.lanes * u[pack].im.lanes;
      re += l[pack].im.lanes * u[pack].im.lanes, im -= l[pack].im.lanes * u[pack].re.lanes;
    });
  }

  // An entry that is not finite spoils this test or that of its pair.
  INLINE void set_pivot(int k) {
    Packs pivots;
    load(pivots, a_, k, k);
    each_pack([&](int pack) { largest_[pack] = max(largest_[pack], pivots[pack].re); });
#pragma GCC unroll 1
    for (int p = 0; p < k; ++p) eliminate(pivots, k, p, k);
    each_pack([&](int pack) {
      const auto [re, im] = pivots[pack];
      skew_[pack] = re * most_skew;
      passed[pack] = passed[pack] && is_safe_pivot(re, largest_[pack]) && abs(im) <= skew_[pack];
      const Real slope = im / re, along = 1 / fma(im, slope, re);
      slots(lu_, k, k).set(pack, pivots[pack]);
      slots(inverses_, 0, k).set(pack, inverse_[pack] = {along, -slope * along});
    });
  }

  // Sets L[i, k] and U[k, i].
  INLINE void set_pair(int i, int k) {
    Packs below, beside;
    load(below, a_, i, k), load(beside, a_, k, i);
#pragma GCC unroll 1
    for (int p = 0; p < k; ++p) eliminate(below, i, p, k), eliminate(beside, k, p, i);
    const Column<E, T> l = slots(lu_, i, k), u = slots(lu_, k, i);
    each_pack([&](int pack) {
      const T x = below[pack], y = beside[pack];
      passed[pack] = passed[pack] && abs(x.re - y.re) + abs(x.im + y.im) <= skew_[pack];
      l.set(pack, multiply(x, inverse_[pack])), u.set(pack, y);
    });
  }

  char* packs_;
  Index n_;
  const int *lu_, *inverses_, *a_;
  Packs inverse_;              // of this step's pivot
  Real skew_[packs_together];  // that this step allows
  Real largest_[packs_together] = {1 / pivot_range<E>, 1 / pivot_range<E>};
};

template <class E>
ROUTINE void factor_hermitian(const Instruction& instruction, Machine& machine) {
  const int n = instruction.arguments[0];
  const bool with_determinants = instruction.arguments[1];
  each_row(instruction, machine, [=](char* block, const int* row) {
    const Column<E, Mask> marks(block, Offsets<1>(row + 2 * (n * n + n) + 5).at);
#pragma GCC unroll 1
    for (int first = 0; first < packs_of<E>; first += packs_together) {
      HermitianLu<E> lu(block + first * vector_bytes, row, n);
      lu.factor();
      if (with_determinants) lu.set_determinants();
      marks.set(first, lu.passed[0]), marks.set(first + 1, lu.passed[1]);
    }
  });
}

}  // namespace xla_linalg::fused
