// Householder reflections of a matrix in memory, by any group. QR and the reductions to
// tridiagonal, bidiagonal and Hessenberg form are all made of these.
#pragma once

#include "group.hpp"
#include "spectral/normalization.hpp"
#include "stream.hpp"
#include "thread_warp/reflector.hpp"
#include "thread_warp/view.hpp"

namespace xla_linalg {

// A matrix that is not `Resident` lies in global memory.
template <class T, class Threads, bool Resident = true>
struct Householder {
  using Real = RealOf<T>;

  typename View<T>::Column v;  // Its leading 1 must be stored, unless the group is one thread.

  // A thread's rows of a column. Its functions read `column(i)` and `v(i)`, and are not collective.
  struct Part {
    int begin, end, step;

    // Its terms of v^H column
    template <class Column, class Vector>
    INLINE T project(Column column, Vector v) const {
      T sum{};
      stream_entries<T, Resident>(begin, end, step, column, v, [&](int, T entry, T v_i) {
        sum = add_product(sum, conjugate(v_i), entry);
      });
      return sum;
    }

    // Calls `store(i, entry)` with its entries of column - y v.
    template <class Column, class Vector, class Store>
    INLINE void subtract(Column column, Vector v, T y, Store store) const {
      stream_entries<T, Resident>(begin, end, step, column, v, [&](int i, T entry, T v_i) {
        store(i, subtract_product(entry, v_i, y));
      });
    }
  };

  // Collective, and a barrier must follow. Makes the reflector of x's first column, as LAPACK's
  // larfg. Its vector replaces the entries below the head, and each also goes to `copy(i, entry)`.
  template <class Copy>
  static INLINE Reflector<T> make(View<T> x, Copy copy) {
    using Warp = typename Threads::Warp;
    const auto reflector = Reflector<T>::template of_column<Warp>(
        x(0, 0), [&](auto visit) { Warp::each(1, x.rows, [&](int i) { visit(x(i, 0)); }); });
    Threads::sync();
    store_vector(reflector, x, copy);
    return reflector;
  }

  static INLINE Reflector<T> make(View<T> x) {
    return make(x, [](int, T) {});
  }

  // The rest are collective, and end with a barrier. This is `make` for a matrix whose norm is near
  // 1, which spares it a pass. It leaves the whole vector in `v` too. `sums` is for `Threads::sum`.
  INLINE Reflector<T> make_normalized(View<T> x, Real* sums) const {
    const T head = x(0, 0);
    const auto squared_tail = [&](Real factor) {
      Real sum = 0;
      Threads::each(1, x.rows, [&](int i) { sum += squared_modulus(scale(x(i, 0), factor)); });
      return Threads::sum(sum, sums);
    };
    Real scaling = working_scale<Real>(), tail = squared_tail(scaling);
    // If the squares are near underflow, they are summed again at a scale where none can be.
    const bool underflows =
        squared_modulus(scale(head, scaling)) + tail < Real(is_single<T> ? 0x1p-100 : 0x1p-980);
    if (Threads::any_in_lockstep(underflows)) {
      Threads::sync();
      if (underflows) scaling = Real(is_single<T> ? 0x1p120 : 0x1p1000);
      tail = squared_tail(scaling);
    }
    const auto reflector = Reflector<T>::of(head, tail, scaling);
    store_vector(reflector, x, [&](int i, T entry) { v[i] = entry; });
    if (Threads::rank() == 0) v[0] = T{1};
    Threads::sync();
    return reflector;
  }

  // Multiplies x by I - tau v v^H, as larf. With the conjugate of v, that reflects x^T from the
  // right.
  template <bool Conjugated = false>
  INLINE void apply(T tau, View<T> x) const {
    const auto vector = [&](int i) { return conjugate_if(Conjugated, v[i]); };
    if constexpr (Threads::size == 1) {
      apply_alone(tau, vector, x);
    } else {
      each_column(x, [&](auto column, const Part& part) {
        const auto entry = [&](int i) { return column[i]; };
        T sum = part.project(entry, vector);
#pragma unroll 1
        for (int distance = 1; distance < part.step; distance *= 2) {
          sum = add(sum, Group<32>::broadcast(sum, warp::lane() ^ distance));
        }
        part.subtract(entry, vector, multiply(tau, sum), [&](int i, T y) { column[i] = y; });
      });
    }
  }

  // Writes the first columns of H_0 H_1 ..., whose vectors lie below the diagonal of `packed`.
  // That may be `q` itself, or start one column before it.
  INLINE void form(View<T> packed, const T* taus, int count, View<T> q) const {
    const View<T> rest = q.from(count, count);
    Threads::each_entry(rest.rows, rest.columns,
                        [&](int i, int j) { rest(i, j) = i == j ? T{1} : T{}; });
#pragma unroll 1
    for (int k = count - 1; k >= 0; --k) {
      Threads::each(k, q.rows, [&](int i) {
        const T entry = i == k ? T{1} : packed(i, k);
        v[i - k] = entry;
        q(i, k) = subtract_product(i == k ? T{1} : T{}, entry, taus[k]);
      });
      Threads::each(k + 1, q.columns, [&](int j) { q(k, j) = T{}; });
      Threads::sync();
      apply(taus[k], q.from(k, k + 1));
    }
  }

 private:
  template <class Copy>
  static INLINE void store_vector(const Reflector<T>& reflector, View<T> x, Copy copy) {
    Threads::each(1, x.rows, [&](int i) { copy(i, x(i, 0) = reflector.entry(x(i, 0))); });
  }

  // On a CPU, taking several columns at once hides the latency of the sums.
  template <class Vector>
  static INLINE void apply_alone(T tau, Vector vector, View<T> x) {
    const auto each_entry = [&](auto visit) {
      visit(0, T{1});
#pragma unroll 4
      for (int i = 1; i < x.rows; ++i) visit(i, vector(i));
    };
    const auto factor = [&] { return tau; };
    if constexpr (is_pack<T>) {
      constexpr int together = is_complex<T> ? 2 : 4;
      for (; x.columns >= together; x = x.from(0, together)) {
        reflect<together, T>(x, 0, each_entry, factor);
      }
    }
#pragma unroll 1
    for (; x.columns > 0; x = x.from(0, 1)) reflect<1, T>(x, 0, each_entry, factor);
  }

  // Neighbouring lanes share a column if there are few. Past the last, a thread gets no rows of it.
  template <class Visit>
  static INLINE void each_column(View<T> x, Visit visit) {
    constexpr int lanes = Threads::Warp::size;
    // In global memory, eight lanes down a column read whole sectors.
    int shift = !Resident && x.down == 1 ? 3 : 0;
    while (2 << shift <= lanes && x.columns * 2 << shift <= Threads::threads()) ++shift;
#pragma unroll 1
    for (int first = 0; first < x.columns; first += Threads::threads() >> shift) {
      const int j = first + (Threads::rank() >> shift), column = min(j, x.columns - 1);
      const int begin = Threads::rank() & ((1 << shift) - 1);
      visit(x[column], Part{begin, j == column ? x.rows : 0, 1 << shift});
    }
    Threads::sync();
  }
};

}  // namespace xla_linalg
