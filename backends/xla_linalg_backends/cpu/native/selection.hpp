// The kernel for each routine and size.
#pragma once

#include <string_view>

#include "entries/cholesky.hpp"
#include "entries/eig.hpp"
#include "entries/eigh.hpp"
#include "entries/lu.hpp"
#include "entries/matmul.hpp"
#include "entries/pencil.hpp"
#include "entries/qr.hpp"
#include "entries/solves.hpp"
#include "entries/svd.hpp"

namespace xla_linalg {

// In the smallest matrices, loops would take as long as the arithmetic.
template <template <class, int> class Entry, class T>
Kernel<T>* unrolled_if_small(const Task& task) {
  const int n = task.job.columns;
  if (n == 2) return new Entry<T, 2>(task, n);
  if (n == 3) return new Entry<T, 3>(task, n);
  if (n == 4) return new Entry<T, 4>(task, n);
  return new Entry<T, any_order>(task, n);
}

template <class T>
Kernel<T>* new_kernel(const Task& task) {
  const std::string_view routine = task.job.routine;
  const int n = task.job.columns;
  if (routine == "inv" || routine == "inv_slogdet") return unrolled_if_small<Inverse, T>(task);
  if (routine == "det" || routine == "slogdet") return unrolled_if_small<Det, T>(task);
  if (routine == "solve") return unrolled_if_small<Solve, T>(task);
  if (routine == "cholesky") return unrolled_if_small<CholeskyFactor, T>(task);
  if (routine == "lu_factor") return new LuFactor<T, any_order>(task, n);
  if (routine == "qr" && task.job.rows == n) {
    if (n == 3) return new SmallQr<T, 3>(task);
    if (n == 4) return new SmallQr<T, 4>(task);
  }
  if (routine == "qr" || routine == "geqrf") return new Qr<T>(task, routine == "geqrf");
  if (routine == "orgqr" || routine == "ormqr") return new MultiplyByQ<T>(task);
  if (routine == "eig" || routine == "eigvals") return new Eig<T>(task, routine == "eig");
  if (routine == "eigh" || routine == "eigvalsh")
    return new Eigh<T, any_order>(task, routine == "eigh");
  if (routine == "sort_pencil") return new SortPencil<T>(task);
  if (routine == "take_rows") return new TakeRows<T>(task);
  if (routine == "svd" || routine == "svdvals") return new Svd<T>(task, routine == "svd");
  if (routine == "pinv") return new Pinv<T>(task);
  if (routine == "matmul") return new Matmul<T>(task);
  return new SolveWithFactors<T>(task, n);
}

}  // namespace xla_linalg
