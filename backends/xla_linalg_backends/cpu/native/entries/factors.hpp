// LU factors in the form that the solves of a fused program take: see cpu/fused/lu.py.
#pragma once

#include "../factored.hpp"
#include "kernels/thread_warp/determinant.hpp"

namespace xla_linalg {

// A singular matrix's divisors are NaN, which every entry of a solution then gets.
template <class T, int N>
class PreparedFactors : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  PreparedFactors(const Task& task, int n) : task_(task), lu_(task, n) {}

  ROUTINE Ints run(const TileOf<T>&) override {
    SlotCursor<Real> a(task_.input_slots[0]);
    each_entry([&](T& x) { a.read(x); });
    lu_.factor();
    if (task_.job.with_det || task_.job.with_slogdet) store_determinants();
    if (task_.job.nrhs > 0) store_factors();
    return lu_.info;
  }

 private:
  template <class Visit>
  INLINE void each_entry(Visit visit) {
    const auto n = lu_.matrix.rows;
    n.each_from(0, [&](int i) { n.each_from(0, [&](int j) { visit(lu_.matrix.at[i][j]); }); });
  }

  INLINE void store_determinants() {
    const Determinant<T> determinant(lu_);
    SlotCursor<Real> to(task_.output_slots[2]);
    if (task_.job.with_det) to.write(determinant.value());
    if (task_.job.with_slogdet) to.write(determinant.sign()), to.write(determinant.log_modulus());
  }

  INLINE void store_factors() {
    const auto n = lu_.matrix.rows;
    SlotCursor<Real> matrix(task_.output_slots[0]), rows(task_.output_slots[1]);
    lu_.prepare_divisors();
    each_entry([&](T x) { matrix.write(x); });
    for (int i = 0; i < n; ++i) {
      rows.write(lu_.divisors[i].inverse_mantissa);
      rows.write(choose(lu_.info != 0, not_a_number<Real>(), lu_.divisors[i].factor));
      rows.write(Real(lu_.origins[i]));
      if (!task_.job.adjoint) continue;
      Ints position = 0;
      for (int r = 1; r < n; ++r) position = choose(lu_.origins[r] == i, Ints(r), position);
      rows.write(Real(position));
    }
  }

  const Task& task_;
  TileLu<T, N> lu_;
};

}  // namespace xla_linalg
