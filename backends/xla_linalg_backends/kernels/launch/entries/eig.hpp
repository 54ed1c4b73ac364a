// eig and eigvals, for an order that is known at run time.
#pragma once

#include "../batch.hpp"
#include "../../eig/solver.hpp"

namespace xla_linalg {

// Below 32 `Config::lanes` a block is one warp, with several matrices. Its dynamic shared memory
// holds their values, then their Schur forms, each followed by its Schur vectors if those are
// `Config::resident`. If not, they are kept in the output. cuda/specs/eig.py has the same layout.
template <class Config>
struct Eig {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Value = eig::ComplexOf<T>;
  using Threads = GroupInBlock<Config::lanes>;
  using Solver = eig::Solver<T, Threads>;
  using Arguments = LaunchArguments<Config>;
  static constexpr bool with_vectors = Config::with_vectors, resident = Config::resident;
  static_assert(resident || Threads::per_warp == 1, "An idle group has no output to work in.");
  // The rare correction of vectors would otherwise take registers that cost every matrix occupancy.
  static constexpr int resident_warps = with_vectors && sizeof(T) == 8 && !is_single<T> ? 20 : 16;

  struct Shared {};

  static INLINE void run(const Arguments& arguments, Shared&, char* dynamic_shared, Index task) {
    const int n = arguments.columns;
    const Index wanted = task * Threads::per_warp + Threads::index();
    // Collective calls need every lane, so an idle group repeats the last matrix.
    const bool idle = wanted >= arguments.count;
    const Index matrix = idle ? arguments.count - 1 : wanted;

    // With odd pitches, and groups an odd multiple of their size apart, banks do not conflict.
    const int pitch = n | 1, h_pitch = pitch + with_vectors * eig::spare_rows;
    const int entries = n * (h_pitch + with_vectors * resident * pitch);
    const int group_pitch = (ceil_div(entries, Config::lanes) | 1) * Config::lanes;
    Value* const values = reinterpret_cast<Value*>(dynamic_shared);
    T* const own =
        reinterpret_cast<T*>(values + Threads::per_warp * pitch) + Threads::index() * group_pitch;
    const View<T> h{own, n, n, 1, h_pitch};
    View<T> z{own, 0, n, 1, pitch};
    if constexpr (with_vectors && resident) z = {own + n * h_pitch, n, n, 1, pitch};
    if constexpr (with_vectors && !resident) {
      z = {reinterpret_cast<T*>(vector_output(arguments, matrix).entries), n, n, 1, n};
    }

    Solver solver(h, z, values + Threads::index() * pitch);
    // The second half of the output. The Schur vectors of a real matrix take the first at most, and
    // a complex matrix leaves this alone.
    const auto scratch = [&]() -> View<Real> {
      if (!with_vectors || idle) return {};
      return {reinterpret_cast<Real*>(vector_output(arguments, matrix).entries) + n * n, n, n, 1,
              n};
    };
    const int code = solver.solve(input_matrix<typename Config::A>(arguments, 0, matrix), scratch);
    if constexpr (with_vectors && !resident) {
      Threads::each(0, n, [&](int i) { each_along(n, [&](int j) { h(i, j) = z(i, j); }); });
      Threads::sync();
    }
    if (!idle) write(arguments, matrix, solver, resident ? z : h, code);
  }

  static INLINE NarrowView<Value> vector_output(const Arguments& arguments, Index matrix) {
    return output_matrix<Value>(arguments.outputs[1], matrix, arguments.columns, arguments.columns);
  }

  static INLINE void write(const Arguments& arguments, Index matrix, const Solver& solver,
                           View<T> vectors, int code) {
    const int n = arguments.columns;
    if (arguments.info != nullptr && Threads::rank() == 0) arguments.info[matrix] = code;
    const Value nan = not_a_number<Value>();
    Threads::each(0, n, [&](int j) {
      output_matrix<Value>(arguments.outputs[0], matrix, 1, n)(0, j) =
          code == 0 ? solver.value(j) : nan;
      if constexpr (with_vectors) {
        const auto output = vector_output(arguments, matrix);
        for (int i = 0; i < n; ++i) {
          output(i, j) = code == 0 ? solver.vector_entry(vectors, i, j) : nan;
        }
      }
    });
  }
};

}  // namespace xla_linalg
