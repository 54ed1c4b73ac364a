// Householder reflectors, made and applied by a group, for a matrix whose norm is near 1.
#pragma once

#include "../../thread_warp/reflector.hpp"
#include "workspace.hpp"

namespace xla_linalg::block {

// Every function here is collective, and ends with a barrier.
template <class Workspace>
struct Reflections {
  using T = typename Workspace::T;
  using Real = RealOf<T>;
  using Threads = typename Workspace::Threads;

  const Workspace& workspace;
  T* v;  // of the current reflector, with its leading 1

  // Makes the reflector of x's first column, and leaves v below its head and in `v`.
  INLINE Reflector<T> make(View<T> x) const {
    const T head = x(0, 0);
    const auto squared_tail = [&](Real factor) {
      Real sum = 0;
      Threads::each(1, x.rows, [&](int i) { sum += squared_modulus(scale(x(i, 0), factor)); });
      return Threads::sum(sum, workspace.shared.sums);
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
    Threads::each(1, x.rows, [&](int i) { v[i] = x(i, 0) = reflector.entry(x(i, 0)); });
    if (Threads::rank() == 0) v[0] = T{1};
    Threads::sync();
    return reflector;
  }

  // Multiplies x by I - tau v v^H.
  INLINE void apply(T tau, View<T> x) const {
    each_column(x, [&](auto column, const Part& part) {
      const T y = multiply(tau, project(column, part));
      part.each(
          column, [&](int i) { return v[i]; },
          [&](int i, T entry, T v_i) { column[i] = subtract_product(entry, v_i, y); });
    });
  }

  // Writes the first columns of H_0 H_1 ..., whose vectors lie below the diagonal of `packed`.
  // That may be `q` itself, or start one column before it.
  INLINE void form(View<T> packed, const T* taus, int count, View<T> q) const {
    const View<T> rest = q.from(count, count);
    Threads::transfer(
        rest.columns, rest.rows, [](int j, int i) { return i == j ? T{1} : T{}; },
        [&](int j, int i, T value) { rest(i, j) = value; });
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
  // A thread's rows of a column, which it shares with `step` neighbouring lanes.
  struct Part {
    int column, begin, end, step;

    template <class Column, class Extra, class Visit>
    INLINE void each(Column entries, Extra extra, Visit visit) const {
      Workspace::for_entries(begin, end, step, [&](int i) { return entries[i]; }, extra, visit);
    }
  };

  // Past the last column, a thread gets no rows of it.
  template <class Visit>
  static INLINE void each_column(View<T> x, Visit visit) {
    constexpr int lanes = Threads::Warp::size;
    // In global memory, eight lanes down a column read whole sectors.
    int shift = !Workspace::resident && x.down == 1 ? 3 : 0;
    while (2 << shift <= lanes && x.columns * 2 << shift <= Threads::threads()) ++shift;
#pragma unroll 1
    for (int first = 0; first < x.columns; first += Threads::threads() >> shift) {
      const int j = first + (Threads::rank() >> shift), column = min(j, x.columns - 1);
      const int begin = Threads::rank() & ((1 << shift) - 1);
      visit(x[column], Part{column, begin, j == column ? x.rows : 0, 1 << shift});
    }
    Threads::sync();
  }

  // v^H column
  template <class Column>
  INLINE T project(Column column, const Part& part) const {
    T sum{};
    part.each(
        column, [&](int i) { return v[i]; },
        [&](int, T entry, T v_i) { sum = add_product(sum, conjugate(v_i), entry); });
#pragma unroll 1
    for (int distance = 1; distance < part.step; distance *= 2) {
      sum = add(sum, Group<32>::broadcast(sum, warp::lane() ^ distance));
    }
    return sum;
  }
};

}  // namespace xla_linalg::block
