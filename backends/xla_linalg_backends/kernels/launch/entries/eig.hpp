// eig, eigvals and schur, for an order that is known at run time.
#pragma once

#include "../../eig/solver.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// Dynamic shared memory holds the groups' values, then their Schur forms, each followed by its
// Schur vectors if those are `Config::resident`. If not, they are kept in an output.
// cuda/specs/eig.py has the same layout.
template <class Config>
struct Eig : GroupKernel<Config, Eig<Config>, LaunchArguments<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Value = eig::ComplexOf<T>;
  using Threads = GroupInBlock<Config::lanes>;
  using Solver = eig::Solver<T, Threads>;
  using Task = GroupTask<Config, LaunchArguments<Config>>;
  static constexpr bool with_vectors = Config::with_vectors, resident = Config::resident;
  static constexpr bool schur_form = Config::schur_form;
  static_assert(resident || Threads::per_warp == 1, "An idle group has no output to work in.");
  // The rare correction of vectors would otherwise take registers that cost every matrix occupancy.
  static constexpr bool is_limited = resident && with_vectors && sizeof(T) == 8 && !is_single<T>;
  static constexpr int resident_warps = !is_limited ? 16 : Config::lanes == 32 ? 28 : 20;
  static constexpr bool avoids_spills = !resident;  // Shared memory then admits few blocks.

  struct Shared {};

  static INLINE int compute(Task task, Shared&) {
    if constexpr (Config::inputs == 2) {  // Only the marked matrices need results.
      if (!Threads::any_in_lockstep(task.template input<1>()(0, 0) != 0)) return 0;
    }
    const int n = task.arguments.columns;
    // With odd pitches, and groups an odd multiple of their size apart, banks do not conflict.
    const int pitch = n | 1, h_pitch = pitch + with_vectors * eig::spare_rows;
    const int entries = n * (h_pitch + with_vectors * resident * pitch);
    const int group_pitch = (ceil_div(entries, Config::lanes) | 1) * Config::lanes;
    Value* const values = reinterpret_cast<Value*>(task.workspace);
    T* const own =
        reinterpret_cast<T*>(values + Threads::per_warp * pitch) + Threads::index() * group_pitch;
    const View<T> h{own, n, n, 1, h_pitch};
    View<T> z{own, 0, n, 1, pitch};
    if constexpr (with_vectors && resident) z = {own + n * h_pitch, n, n, 1, pitch};
    if constexpr (with_vectors && !resident) {
      z = {reinterpret_cast<T*>(square_output(task, !schur_form).entries), n, n, 1, n};
    }

    Solver solver(h, z, values + Threads::index() * pitch, schur_form);
    // The second half of the output. The Schur vectors of a real matrix take the first at most, and
    // a complex matrix leaves this alone.
    const auto scratch = [&]() -> View<Real> {
      if (!with_vectors || !task.writes) return {};
      return {reinterpret_cast<Real*>(square_output(task, 1).entries) + n * n, n, n, 1, n};
    };
    const int code = solver.solve(task.template input<0>(), scratch);
    if constexpr (schur_form) {
      write_schur_form(task, solver, code);
      return code;
    }
    if constexpr (with_vectors && !resident) {
      Threads::each(0, n, [&](int i) { each_along(n, [&](int j) { h(i, j) = z(i, j); }); });
      Threads::sync();
    }
    if (task.writes) write(task, solver, resident ? z : h, code);
    return code;
  }

  static INLINE NarrowView<Value> square_output(const Task& task, int index) {
    return task.template output<Value>(index, task.arguments.columns, task.arguments.columns);
  }

  // The vectors go first, since the form may take their place.
  static INLINE void write_schur_form(const Task& task, const Solver& solver, int code) {
    const int n = task.writes ? task.arguments.columns : 0;
    const auto store = [&](NarrowView<Value> output, auto entry) {
      Threads::each_entry(n, n, [&](int j, int i) {
        output(i, j) = code == 0 ? entry(i, j) : not_a_number<Value>();
      });
    };
    store(square_output(task, 1), [&](int i, int j) { return solver.schur_vector_entry(i, j); });
    Threads::sync();
    store(square_output(task, 0), [&](int i, int j) { return solver.schur_form_entry(i, j); });
  }

  static INLINE void write(const Task& task, const Solver& solver, View<T> vectors, int code) {
    const int n = task.arguments.columns;
    const Value nan = not_a_number<Value>();
    Threads::each(0, n, [&](int j) {
      task.template output<Value>(0, 1, n)(0, j) = code == 0 ? solver.value(j) : nan;
      if constexpr (with_vectors) {
        const auto output = square_output(task, 1);
#pragma unroll 1
        for (int i = 0; i < n; ++i) {
          output(i, j) = code == 0 ? solver.vector_entry(vectors, i, j) : nan;
        }
      }
    });
  }
};

}  // namespace xla_linalg
