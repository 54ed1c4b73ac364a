// Roots and matrix equations by iteration, for generated programs.
#pragma once

#include "../eig/iterations.hpp"
#include "program.hpp"

namespace xla_linalg {

template <class T, class Lanes, int Order, int PatchRows, int Pieces>
struct IterationWorkspace {
  using Routines = eig::Iterations<T, Lanes, PatchRows>;
  static constexpr int order = Order;
  static_assert(Routines::pieces_of(Order) <= Pieces);

  typename Routines::Piece pieces[Lanes::per_warp][Pieces];
};

// Collective in the warp. The result replaces x. A matrix that needs a Schur form gets the code 1.
template <int Kind, class Workspace, class A, class B, class T, int M, int N, class Lanes>
INLINE int iterate(Workspace& workspace, A a, B b, SharedFragment<T, M, N, Lanes> x) {
  constexpr auto kind = eig::Iteration(Kind);
  typename Workspace::Routines routines(M, N, Workspace::order, workspace.pieces[Lanes::index()]);
  bool solved;
  if constexpr (kind == eig::Iteration::root) {
    solved = routines.root(a);
  } else {
    solved = routines.equation(kind, a, b, x);
  }
  Lanes::sync();
  Group<Lanes::size, 4>::each(0, M * N, [&](unsigned k) {
    x(k / N, k % N) = choose(solved, routines.result(k / N, k % N), not_a_number<T>());
  });
  return !solved;
}

}  // namespace xla_linalg
