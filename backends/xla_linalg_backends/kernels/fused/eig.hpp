// eig, eigvals and schur for generated programs.
#pragma once

#include "../eig/solver.hpp"
#include "program.hpp"

namespace xla_linalg {

template <class T, int N, class Lanes, bool Vectors, bool Corrects = Vectors>
struct EigWorkspace {
  static constexpr int pitch = N | 1, h_pitch = pitch + Vectors * eig::spare_rows;
  template <class Entry, int Count>
  using PerGroup = Entry[Lanes::per_warp][Count | 1];  // Odd pitches spread the banks.

  PerGroup<eig::ComplexOf<T>, N> values;
  PerGroup<T, N * h_pitch> h;
  PerGroup<T, Vectors * N * pitch> z;
  PerGroup<RealOf<T>, Corrects * N * N> scratch;
};

template <class T, int N, class Lanes>
struct GeneralEigensystem {
  ColumnFragment<eig::ComplexOf<T>, 1, N, Lanes> values;
  ColumnFragment<eig::ComplexOf<T>, N, N, Lanes> vectors;
  int info;
};

// Collective in the warp. A failed matrix has NaN results.
template <class T, int N, class Lanes, bool Vectors>
INLINE auto general_eig(SharedFragment<T, N, N, Lanes> a,
                        EigWorkspace<T, N, Lanes, Vectors>& workspace, bool active) {
  const int group = Lanes::index();
  const View<T> h{workspace.h[group], N, N, 1, workspace.h_pitch};
  const View<T> z{workspace.z[group], Vectors * N, N, 1, workspace.pitch};
  eig::Solver<T, Lanes> solver(h, z, workspace.values[group], false);
  GeneralEigensystem<T, N, Lanes> result;
  result.info =
      solver.solve([&](int i, int j) { return choose(active, a(i, j), T{}); },
                   [&] { return View<RealOf<T>>{workspace.scratch[group], Vectors * N, N, 1, N}; });
  result.values.fill([&](int, int j) { return solver.value(j); });
  result.values.set_nan_if(result.info != 0);
  if constexpr (Vectors) {
    result.vectors.fill([&](int i, int j) { return solver.vector_entry(z, i, j); });
    result.vectors.set_nan_if(result.info != 0);
  }
  return result;
}

// The same. It returns the failure code.
template <class T, int N, class Lanes, class Tile>
INLINE int schur(SharedFragment<T, N, N, Lanes> a, Tile form, Tile vectors,
                 EigWorkspace<T, N, Lanes, true, false>& workspace, bool active) {
  const int group = Lanes::index();
  const View<T> h{workspace.h[group], N, N, 1, workspace.h_pitch};
  const View<T> z{workspace.z[group], N, N, 1, workspace.pitch};
  eig::Solver<T, Lanes> solver(h, z, workspace.values[group], true);
  const int info = solver.solve([&](int i, int j) { return choose(active, a(i, j), T{}); },
                                [] { return View<RealOf<T>>{}; });
  const auto nan = not_a_number<eig::ComplexOf<T>>();
  Lanes::each_entry(N, N, [&](int j, int i) {
    form(i, j) = choose(info == 0, solver.schur_form_entry(i, j), nan);
    vectors(i, j) = choose(info == 0, solver.schur_vector_entry(i, j), nan);
  });
  return info;
}

}  // namespace xla_linalg
