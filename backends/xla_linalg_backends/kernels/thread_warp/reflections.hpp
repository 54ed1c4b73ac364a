// A product of Householder reflectors, made and applied by one thread.
#pragma once

#include "../group.hpp"
#include "reflector.hpp"
#include "view.hpp"

namespace xla_linalg {

// Q = H_0 H_1 ... in LAPACK's form: v of H_k lies below entry (k, k) of `packed`.
template <class T>
struct Reflections {
  View<T> packed;
  T* taus;
  int count;

  // Makes the reflector of x's first column, and applies it to the others. Its beta and its vector
  // replace that column.
  static INLINE Reflector<T> eliminate(View<T> x) {
    if (!is_complex<T> && x.rows == 1) return {T{}, T{}, real_part(x(0, 0))};  // No entry to zero.
    const auto reflector = Reflector<T>::template of_column<Thread>(x(0, 0), [&](auto visit) {
      for (int i = 1; i < x.rows; ++i) visit(x(i, 0));
    });
    for (int i = 1; i < x.rows; ++i) x(i, 0) = reflector.entry(x(i, 0));
    x(0, 0) = T{reflector.beta};
    Reflections{x}.apply_one(0, conjugate(reflector.tau), x.from(0, 1));
    return reflector;
  }

  // One step of the QR factorisation of `packed`.
  INLINE void eliminate_column(int k) const { taus[k] = eliminate(packed.from(k, k)).tau; }

  // Writes Q's first columns.
  INLINE void form(View<T> q) const {
    set_identity(q);
    for (int k = count - 1; k >= 0; --k) apply_one(k, taus[k], q.from(k, k));
  }

  INLINE void apply(View<T> x) const {
    for (int k = count - 1; k >= 0; --k) apply_one(k, taus[k], x.from(k, 0));
  }

  INLINE void apply_adjoint(View<T> x) const {
    for (int k = 0; k < count; ++k) apply_one(k, conjugate(taus[k]), x.from(k, 0));
  }

  // x starts at row k. Taking several columns at once hides the latency of the sums.
  INLINE void apply_one(int k, T tau, View<T> x) const {
    constexpr int together = is_complex<T> ? 2 : 4;
    const auto v = packed.from(k, k)[0];
    const auto each_entry = [&](auto visit) {
      visit(0, T{1});
      for (int i = 1; i < x.rows; ++i) visit(i, v[i]);
    };
    const auto factor = [&] { return tau; };
    for (; x.columns >= together; x = x.from(0, together)) {
      reflect<together, T>(x, 0, each_entry, factor);
    }
    for (; x.columns > 0; x = x.from(0, 1)) reflect<1, T>(x, 0, each_entry, factor);
  }
};

}  // namespace xla_linalg
