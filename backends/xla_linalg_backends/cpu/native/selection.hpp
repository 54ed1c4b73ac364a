// The kernel for each routine and size.
#pragma once

#include <stdexcept>
#include <string_view>
#include <utility>

#include "entries/cholesky.hpp"
#include "entries/eig.hpp"
#include "entries/eigh.hpp"
#include "entries/factors.hpp"
#include "entries/in_memory.hpp"
#include "entries/iterate.hpp"
#include "entries/lu.hpp"
#include "entries/matmul.hpp"
#include "entries/pencil.hpp"
#include "entries/qr.hpp"
#include "entries/solves.hpp"
#include "entries/svd.hpp"
#include "entries/triangular.hpp"
#include "entries/tridiagonal.hpp"

namespace xla_linalg {

template <class T>
using Maker = Kernel<T>* (*)(const Task&);

template <class T, class Entry, auto... Options>
Kernel<T>* make(const Task& task) {
  return new Entry(task, Options...);
}

template <class T, class Entry, bool Option>
Kernel<T>* make_if_complex(const Task& task) {
  if constexpr (is_complex<T>) return new Entry(task, Option);
  throw std::logic_error("a Schur form is complex");
}

template <class T, class Entry>
Kernel<T>* make_with_order(const Task& task) {
  return new Entry(task, int(task.job.columns));
}

// In the smallest matrices, loops would take as long as the arithmetic.
template <class T, template <class, int> class Entry>
Kernel<T>* unrolled_if_small(const Task& task) {
  const int n = task.job.columns;
  if (n == 2) return new Entry<T, 2>(task, n);
  if (n == 3) return new Entry<T, 3>(task, n);
  if (n == 4) return new Entry<T, 4>(task, n);
  return new Entry<T, any_order>(task, n);
}

template <class T>
Kernel<T>* make_qr(const Task& task) {
  const Job& job = task.job;
  if (job.rows == 3 && job.columns == 3) return new SmallQr<T, 3>(task);
  if (job.rows == 4 && job.columns == 4) return new SmallQr<T, 4>(task);
  return new Qr<T>(task, false);
}

template <class T>
constexpr std::pair<std::string_view, Maker<T>> makers[] = {
    {"inv", unrolled_if_small<T, Inverse>},
    {"inv_slogdet", unrolled_if_small<T, Inverse>},
    {"det", unrolled_if_small<T, Det>},
    {"slogdet", unrolled_if_small<T, Det>},
    {"solve", unrolled_if_small<T, Solve>},
    {"prepared_factors", unrolled_if_small<T, PreparedFactors>},
    {"cholesky", unrolled_if_small<T, CholeskyFactor>},
    {"lu_factor", make_with_order<T, LuFactor<T, any_order>>},
    {"lu", make_with_order<T, UnpackedLu<T>>},
    {"solve_triangular", make_with_order<T, SolveWithFactors<T>>},
    {"lu_solve", make_with_order<T, SolveWithFactors<T>>},
    {"cholesky_solve", make_with_order<T, SolveWithFactors<T>>},
    {"cholesky_update", make<T, CholeskyUpdate<T>, false>},
    {"cholesky_downdate", make<T, CholeskyUpdate<T>, true>},
    {"ldl_factor", make<T, LdlFactor<T>>},
    {"ldl_solve", make<T, LdlSolve<T>>},
    {"solve_tridiagonal", make_tridiagonal<T>},
    {"qr_pivoted", make<T, QrPivoted<T>>},
    {"qr", make_qr<T>},
    {"geqrf", make<T, Qr<T>, true>},
    {"orgqr", make<T, MultiplyByQ<T>>},
    {"ormqr", make<T, MultiplyByQ<T>>},
    {"eig", make<T, Eig<T>, true, false>},
    {"eigvals", make<T, Eig<T>, false, false>},
    {"schur", make<T, Eig<T>, true, true>},
    {"real_schur", make<T, Eig<T>, true, true, true>},
    {"triangular_sylvester", make_if_complex<T, Sylvester<T>, false>},
    {"triangular_stein", make_if_complex<T, Sylvester<T>, true>},
    {"triangular_root", make_if_complex<T, RootOrLogarithm<T>, false>},
    {"triangular_log", make_if_complex<T, RootOrLogarithm<T>, true>},
    {"denman_beavers", make<T, Iterate<T>, eig::Iteration::root>},
    {"smith_sylvester", make<T, Iterate<T>, eig::Iteration::sylvester>},
    {"smith_lyapunov", make<T, Iterate<T>, eig::Iteration::lyapunov>},
    {"smith_stein", make<T, Iterate<T>, eig::Iteration::stein>},
    {"eigh", make<T, Eigh<T>, true>},
    {"eigvalsh", make<T, Eigh<T>, false>},
    {"sort_pencil", make<T, SortPencil<T>>},
    {"take_rows", make<T, TakeRows<T>>},
    {"svd", make<T, Svd<T>, true>},
    {"svdvals", make<T, Svd<T>, false>},
    {"pinv", make<T, Pinv<T>>},
    {"matmul", make<T, Matmul<T>>},
};

template <class T>
Kernel<T>* new_kernel(const Task& task) {
  const std::string_view routine = task.job.routine;
  for (const auto& [name, maker] : makers<T>) {
    if (name == routine) return maker(task);
  }
  throw std::logic_error("cpu/tuning.py names a routine that selection.hpp lacks");
}

}  // namespace xla_linalg
