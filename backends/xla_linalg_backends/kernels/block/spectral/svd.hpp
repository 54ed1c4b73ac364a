// The SVD of a matrix in memory: reduction to a real bidiagonal, then the QR iteration or
// bisection.
#pragma once

#include "../../spectral/bidiagonalization.hpp"
#include "../../spectral/graded_svd.hpp"
#include "bisection.hpp"
#include "iteration.hpp"

namespace xla_linalg::block {

// The scaled input is u diag(values) v^T, without a conjugate. A wide one is worked on as its
// transpose, which exchanges the two. Each function is collective, and ends with a barrier.
template <class Config>
struct Svd {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Workspace = block::SpectralWorkspace<Config>;
  using Threads = typename Workspace::Threads;
  using Graded = GradedSvd<T, Threads>;
  // Only a decomposition shows its small singular values.
  static constexpr bool sorts = Config::inputs == 1 && !Config::inverts;

  Workspace& workspace;
  bool wide;
  int m, n;  // the greater size, and the lesser
  View<T> left, right;
  Row<Real>* rows;
  Real* values;     // in falling order
  Workspace later;  // What it allocates reuses the memory of the next three members.
  typename Workspace::Reflections reflections;
  T *left_taus, *right_taus;
  Real factor;  // that the input was scaled by
  int code;

  // `complete` asks for all m vectors on the long side.
  INLINE Svd(Workspace& where, bool complete)
      : workspace(where),
        wide(workspace.arguments.rows < workspace.arguments.columns),
        m(wide ? workspace.arguments.columns : workspace.arguments.rows),
        n(wide ? workspace.arguments.rows : workspace.arguments.columns),
        left(workspace.new_matrix(m, complete ? m : n)),
        right(workspace.new_matrix(n, Config::vectors ? n : 0)),
        rows(workspace.template allocate<Row<Real>>(n + 1)),
        values(workspace.template allocate<Real>(n)),
        later(workspace),
        reflections{{workspace.template allocate<T>(m), 1}},
        left_taus(workspace.template allocate<T>(n)),
        right_taus(workspace.template allocate<T>(n)) {}

  // `input(i, j)` is the matrix.
  template <class Input>
  INLINE void solve(const Input& input) {
    const View<T> a{left.entries, m, n, 1, left.across};
    const auto normalization = workspace.load_normalized(
        a, input, [&](int i, int j, T x) { (wide ? a(j, i) : a(i, j)) = x; });
    const bool graded = sorts && Graded::needs_sorting(a);
    const bool sorted = sorts && Threads::any_in_lockstep(graded);
    // The keys need more memory than v has, and so also borrow that of the taus, which follow it.
    int* const keys = reinterpret_cast<int*>(reflections.v.entries);
    if (sorted) Graded::sort(a, graded, keys, pivots());
    const bool sparse = is_zero(a(m - 1, 0));
    Threads::sync();
    const View<T> reduced = Config::qr_first ? triangularize(a) : a;
    reduce(reduced);
    bool converged = true;
    if constexpr (Config::vectors) {
      converged = find_vectors(reduced, sparse, sorted);
    } else {
      Threads::each(0, n, [&](int k) { values[k] = singular_value(rows, n, k); });
    }
    Threads::sync();
    factor = normalization.factor;
    code = normalization.code(converged, workspace.arguments.columns);
  }

  INLINE T u(int i, int k) const { return wide ? on_right(i, k) : on_left(i, k); }
  INLINE T v(int i, int k) const { return wide ? on_left(i, k) : on_right(i, k); }

 private:
  const int* order_;

  // The pivots borrow the values' memory. With their own, fewer blocks would fit a multiprocessor.
  INLINE short* pivots() const { return reinterpret_cast<short*>(values); }

  INLINE T on_left(int i, int k) const { return left(i, k < n ? order_[k] : k); }
  INLINE T on_right(int i, int k) const { return right(i, order_[k]); }

  // Returns R of a QR factorisation, and leaves Q in `left`. R lies transposed in `right`, where
  // the right vectors can be formed over it.
  INLINE View<T> triangularize(View<T> a) const {
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
      const Reflector<T> reflector = eliminate(a.from(k, k));
      if (Threads::rank() == 0) rows[k].d = reflector.beta, left_taus[k] = reflector.tau;
    }
    Threads::sync();
    const View<T> r = Config::vectors ? right.transposed() : a.first_rows(n);
    Threads::template transfer<Config::resident>(
        n, n, [&](int j, int i) { return i < j ? a(i, j) : from_real<T>(i == j ? rows[j].d : 0); },
        [&](int j, int i, T x) { r(i, j) = x; });
    Threads::sync();
    if constexpr (Config::vectors) reflections.form(a, left_taus, n, left);
    return r;
  }

  INLINE void reduce(View<T> a) const {
    const auto on_left = [&](int k, T tau) {
      if constexpr (Config::qr_first && Config::vectors) {
        reflections.template apply<true>(tau, left.transposed().first_rows(n).from(k, 0));
      }
    };
    const auto record = [&](int k, Reflector<T> of_column, Reflector<T> of_row) {
      if (Threads::rank() != 0) return;
      rows[k] = {of_column.beta, of_row.beta};
      left_taus[k] = of_column.tau, right_taus[k] = of_row.tau;
    };
    bidiagonalize(a, [&](View<T> x) { return eliminate(x); }, on_left, record);
    Threads::sync();
  }

  INLINE Reflector<T> eliminate(View<T> x) const {
    const auto reflector = reflections.make_normalized(x, workspace.shared.sums);
    reflections.apply(conjugate(reflector.tau), x.from(0, 1));
    return reflector;
  }

  INLINE bool find_vectors(View<T> a, bool sparse, bool sorted) {
    reflections.form(a.transposed().from(1, 0), right_taus, n - 1, right.from(1, 1));
    Threads::each(0, n, [&](int i) { right(i, 0) = right(0, i) = i == 0 ? T{1} : T{}; });
    if constexpr (!Config::qr_first) reflections.form(a, left_taus, n, left);
    const QrIteration<Workspace, 2> iteration(later, rows, n);

    const BidiagonalDeflation<Real> deflation(n, sparse, rows[0].d);
    Threads::sync();  // The iteration starts by scaling that entry.
    const bool converged = iteration.run(left, right, deflation);
    iteration.sort([](Real d) { return -fabs(d); });
    order_ = iteration.order;
    if (sorted) Graded::restore(left, right, pivots());
    Threads::each(0, n, [&](int k) {
      values[k] = fabs(rows[order_[k]].d);
      if (rows[k].d >= 0) return;
      for (int i = 0; i < n; ++i) right(i, k) = negate(right(i, k));
    });
    return converged;
  }
};

}  // namespace xla_linalg::block
