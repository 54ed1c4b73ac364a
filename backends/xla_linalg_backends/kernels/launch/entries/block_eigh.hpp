// eigh and eigvalsh, for matrices in shared or global memory: reduction to a real tridiagonal, then
// the QR iteration, or bisection if no vectors are wanted. A graded matrix takes Jacobi's method.
// A `Config::subset` is the `nrhs` values from index `reflectors` on, with their vectors.
#pragma once

#include "../../block/spectral/bisection.hpp"
#include "../../block/spectral/iteration.hpp"
#include "../../block/spectral/reduction_in_registers.hpp"
#include "../../block/spectral/subset.hpp"
#include "../../block/spectral/tridiagonalization.hpp"
#include "../../spectral/jacobi.hpp"

namespace xla_linalg {

template <class Config>
struct BlockEigh : GroupKernel<Config, BlockEigh<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Workspace = block::SpectralWorkspace<Config>;
  using Threads = typename Workspace::Threads;
  using Shared = typename Workspace::Shared;
  // In shared memory the eigenvectors need an odd pitch. The matrix then starts a column later, so
  // that they overwrite only columns that are reduced.
  static constexpr bool repitches = Config::resident && Config::vectors;

  // A = Q T Q^H. If vectors are wanted, the reflectors lie in q below its subdiagonal.
  struct Reduced {
    View<T> q;
    T *vector, *taus;
    block::Row<Real>* rows;
  };

  static INLINE int compute(GroupTask<Config> task, Shared& shared) {
    const int n = task.arguments.columns;
    Workspace workspace(task, shared);
    const View<T> storage = workspace.new_aligned_matrix(n, n + repitches);
    const View<T> a = storage.from(0, repitches);
    const Reduced reduced{{storage.entries, n, n, 1, repitches ? n | 1 : storage.across},
                          workspace.template allocate<T>(n),
                          workspace.template allocate<T>(n),
                          workspace.template allocate<block::Row<Real>>(n + 1)};
    const auto normalization = begin(workspace, a, reduced);
    const bool graded = needs_jacobi(workspace, a, normalization);
    workspace.writes &= !graded;  // The vectors may take the input's place, which it reads again.
    int code = 0;
    if (Threads::any_in_lockstep(!graded)) {
      if constexpr (!Config::capacity) reduce_in_memory(workspace, a, reduced);
      code = solve(workspace, reduced, normalization);
    }
    if (!Threads::any_in_lockstep(graded)) return code;
    const int of_graded = solve_graded(Workspace(task, shared), graded);
    return graded ? of_graded : code;
  }

  // Loads the matrix. In registers it is reduced at once, since they are needed for all else.
  static INLINE Normalization<T> begin(const Workspace& workspace, View<T> a, Reduced reduced) {
    if constexpr (Config::capacity) {
      block::ReductionInRegisters<Workspace, Config::capacity, Config::warps, Config::vectors>
          reduction(workspace);
      const auto normalization = reduction.load(reduced.q.entries);
      reduction.run(reduced.rows, reduced.q, reduced.taus);
      return normalization;
    } else {
      return load(workspace, a);
    }
  }

  static INLINE void reduce_in_memory(const Workspace& workspace, View<T> a, Reduced reduced) {
    block::Tridiagonalization<Workspace> reduction(workspace, a, reduced.vector);
#pragma unroll 1
    for (int k = 0; k < a.rows; ++k) {
      const auto reflector = reduction.step(k);
      if (Threads::rank() == 0) reduced.rows[k] = {real_part(reduction.column[k]), reflector.beta};
      if constexpr (Config::vectors) {
        if (Threads::rank() == 0) reduced.taus[k] = reflector.tau;
        Threads::each(k + 2, a.rows, [&](int i) { reduced.q(i, k) = reduced.vector[i]; });
      }
    }
    Threads::sync();
  }

  static INLINE int solve(Workspace& workspace, Reduced reduced, Normalization<T> normalization) {
    const View<T> q = reduced.q;
    const int n = q.rows;
    const typename Workspace::Reflections reflections{{reduced.vector, 1}};
    T* const taus = reduced.taus;
    auto* const rows = reduced.rows;
    int code = normalization.code(true, n);
    const int first = first_wanted(workspace), count = number_wanted(workspace);
    if constexpr (Config::subset) {
      if (solve_subset(workspace, rows, q, taus, normalization)) return code;
    }
    if constexpr (Config::vectors) {
      reflections.form(q.from(1, 0), taus, n - 1, q.from(1, 1));
      Threads::each(0, n, [&](int i) { q(i, 0) = q(0, i) = i == 0 ? T{1} : T{}; });
      Threads::sync();
      const block::QrIteration<Workspace, 1> iteration(workspace, rows, n);
      code = normalization.code(iteration.run(q, q), n);
      iteration.sort([](Real d) { return d; });
      const auto* order = iteration.order + first;
      workspace.store_values(0, count, code,
                             [&](int k) { return rows[order[k]].d / normalization.factor; });
      workspace.store(workspace.output(1, n, count), code,
                      [&](int i, int k) { return q(i, order[k]); });
    } else if constexpr (!Config::subset) {
      Real* values = reinterpret_cast<Real*>(taus);
      Threads::each(0, n, [&](int k) { values[k] = block::eigenvalue(rows, n, k); });
      Threads::sync();
      workspace.store_values(0, n, code, [&](int k) { return values[k] / normalization.factor; });
    }
    return code;
  }

  static INLINE int first_wanted(const Workspace& workspace) {
    return Config::subset ? workspace.arguments.reflectors : 0;
  }

  static INLINE int number_wanted(const Workspace& workspace) {
    return Config::subset ? workspace.arguments.nrhs : workspace.arguments.columns;
  }

  // Returns false if the vectors need the QR iteration after all. q holds the reflectors.
  static INLINE bool solve_subset(const Workspace& workspace, const block::Row<Real>* rows,
                                  View<T> q, const T* taus, Normalization<T> normalization) {
    const int n = q.rows, count = number_wanted(workspace);
    const block::Subset<Workspace> subset(workspace, rows, n, count, Config::vectors);
    subset.find_values(first_wanted(workspace));
    if constexpr (Config::vectors) {
      Threads::each(1, n, [&](int k) { q(k, k - 1) = T{1}; });
      if (!subset.find_vectors()) return false;
#pragma unroll 1
      for (int k = n - 1; k > 0; --k) {
        const typename Workspace::Reflections reflection{q.from(k, k - 1)[0]};
        reflection.apply(taus[k - 1], subset.vectors.from(k, 0));
      }
      workspace.store(workspace.output(1, n, count), !normalization.finite, subset.vectors);
    }
    workspace.store_values(0, count, !normalization.finite,
                           [&](int k) { return subset.values[k] / normalization.factor + 0; });
    return true;
  }

  // The workspace holds one matrix, so the vectors are rotated in global memory, column by column.
  static INLINE int solve_graded(Workspace workspace, bool graded) {
    workspace.writes &= graded;
    const int n = workspace.arguments.columns, rows = workspace.writes ? n : 0;
    const View<T> a = workspace.new_aligned_matrix(n, n).first_rows(rows);
    View<T> vectors{a.entries, Config::vectors * rows, n, 1, n};
    if constexpr (Config::vectors) {
      vectors.entries =
          Config::subset ? workspace.allocate_in_scratch(n * n) : workspace.output(1, n, n).entries;
    }
    const Jacobi<T, Threads> jacobi{a, vectors, workspace.template allocate<Real>(n),
                                    workspace.template allocate<JacobiRotation<T>>(n / 2 + 1),
                                    workspace.template allocate<int>(n)};
    const auto input = workspace.template input<0>();
    Threads::sync();
    Threads::each_entry(rows, n, [&](int i, int j) { a(i, j) = hermitian_entry(input, i, j); });
    Threads::sync();
    const int code = Normalization<T>{true, 1}.code(jacobi.solve(), n);
    Threads::each_entry(vectors.rows, n, [&](int i, int j) { a(i, j) = vectors(i, j); });
    Threads::sync();
    const int first = first_wanted(workspace), count = number_wanted(workspace);
    workspace.store_values(0, count, code, [&](int k) { return jacobi.values[first + k]; });
    if constexpr (Config::vectors) {
      workspace.store(workspace.output(1, n, count), code,
                      [&](int i, int k) { return a(i, first + k); });
    }
    return code;
  }

  // Collective. One vote on the normalized diagonal clears a well-scaled matrix.
  static INLINE bool needs_jacobi(const Workspace& workspace, View<T> a,
                                  Normalization<T> normalization) {
    const auto input = workspace.template input<0>();
    const auto diagonal = [&](int i) {
      return Config::capacity ? normalization.applied_to(input(i, i)) : a(i, i);
    };
    const Grading<T> strictest(exponent_bits(Real(1)), binades_for_jacobi<T>(a.rows, false));
    bool small = false;
    Threads::each(0, a.rows, [&](int i) {
      small |= strictest.is_small_diagonal(exponent_bits(real_part(diagonal(i))));
    });
    if (!Threads::any_thread_in_lockstep(small)) return false;
    const Real largest = normalization.finite ? 1 / normalization.factor : infinity<Real>();
    bool both_signs = false;
    Threads::each(1, a.rows,
                  [&](int i) { both_signs |= differ_in_sign(diagonal(i), diagonal(0)); });
    const int binades = binades_for_jacobi<T>(a.rows, Threads::any(both_signs));
    const Grading<T> grading(exponent_bits(largest), binades);
    // This reads the input, since a small row may underflow in the normalized copy.
    const auto entry = [&](int i, int j) { return hermitian_entry(input, i, j); };
    return grading.template has_small_row<Threads>(entry, workspace.arguments.columns);
  }

  // Both triangles are kept, so that a thread can sum along a whole row.
  static INLINE Normalization<T> load(const Workspace& workspace, View<T> a) {
    const auto input = workspace.template input<0>();
    return workspace.load_normalized(
        a,
        [&](int i, int j) {
          const T x = j <= i ? input(i, j) : T{};
          return i == j ? as_diagonal_entry(x) : x;
        },
        [&](int i, int j, T x) {
          if (j <= i) a(j, i) = conjugate(x), a(i, j) = x;
        });
  }
};

}  // namespace xla_linalg
