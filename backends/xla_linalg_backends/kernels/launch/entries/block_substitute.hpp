// The triangular, LU and Cholesky solves of any size, a block to a run of right-hand sides.
#pragma once

#include "../../block/panel.hpp"
#include "../../thread_warp/pivots.hpp"

namespace xla_linalg {

// `Config` is as for given_factors.hpp. With `Config::inverts` the right-hand side is the identity,
// and no input. `Config::permutes_last` then keeps it triangular during the forward sweep.
template <class Config>
struct BlockSubstitute {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  static constexpr int width = Config::width;
  static constexpr bool permutes_solution = Config::pivoted && Config::forward_adjoint;
  using Panel = block::Panel<T, width>;
  using Factor = GlobalMatrix<typename Config::A>;

  struct Shared {
    Divisor<T> divisors[width];
    BlockMaximum severity;
  };

  // The rows of the solution in the order of a sweep, from row `first` on.
  struct Unknowns {
    OutputMatrix<T> solution;
    const int* origins;
    int first, step;

    INLINE T& operator()(int i, int j) const {
      const int row = first + step * i;
      return solution(permutes_solution ? origins[row] : row, j);
    }
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, char* dynamic_shared,
                         Index task) {
    const SideRun run(arguments, task, 1);
    const int n = arguments.columns, nrhs = run.end - run.begin;
    const Factor a = input_matrix<typename Config::A>(arguments, 0, run.share);
    const auto b = input_matrix<typename Config::B>(arguments, 1, run.share);
    const auto output = output_matrix<T>(arguments.outputs[0], run.share, n, arguments.nrhs);
    const block::Workspace<T, Config::resident> work(output.from(0, run.begin), n, nrhs,
                                                     dynamic_shared);
    const auto solution = work.matrix;
    Panel panel(work.rest);
    int* origins = static_cast<int*>(panel.end(n));
    int* positions = origins + n;
    Verdict verdict(n);
    if constexpr (Config::inverts) {
      find_origins(b, origins, positions, verdict);
    } else if constexpr (Config::pivoted) {
      const auto pivots = input_matrix<typename Config::C>(arguments, 2, run.share);
      find_origins(pivots, origins, positions, verdict);
    }
    const Unknowns x{solution, origins, 0, 1};
    const auto side = [&](int i, int j) {
      const int row =
          Config::pivoted && !permutes_solution && !Config::permutes_last ? origins[i] : i;
      if constexpr (Config::inverts) {
        return choose(row == run.begin + j, T{1}, T{});
      } else {
        return b(row, run.begin + j);
      }
    };
    Block::transfer(n, nrhs, side, [&](int i, int j, T value) { x(i, j) = value; });

    sweep<Config::forward, Config::forward_adjoint>(a, x, nrhs, panel, shared, verdict);
    // Taking rows and columns from the last to the first turns the upper triangle into a lower.
    const Factor reversed{a.data + (n - 1) * (a.row_stride + a.column_stride), -a.row_stride,
                          -a.column_stride};
    sweep<Config::backward, Config::backward_adjoint>(reversed, {solution, origins, n - 1, -1},
                                                      nrhs, panel, shared, verdict);

    const int info = verdict.code(shared.severity.of(verdict.severity));
    if (run.begin == 0) block::write_info(arguments.info, run.share, info);
    work.finish(info != 0, [&](int j) { return Config::permutes_last ? positions[j] : j; });
  }

  // Finds the row of A that each row of P A is, and the reverse.
  template <class Pivots>
  static INLINE void find_origins(const Pivots& pivots, int* origins, int* positions,
                                  Verdict<>& verdict) {
    int* exchanges = positions;
    for (int k = block::thread(); k < verdict.n; k += Block::threads()) {
      exchanges[k] = verdict.require_exchange(pivots(0, k), k);
    }
    block::sync();
    for (int i = block::thread(); i < verdict.n; i += Block::threads()) {
      origins[i] = origin_of(i, verdict.n, [&](int k) { return exchanges[k]; });
    }
    block::sync();
    for (int i = block::thread(); i < verdict.n; i += Block::threads()) positions[origins[i]] = i;
  }

  template <int Kind, bool Adjoint>
  static INLINE void sweep(const Factor& stored, Unknowns x, int nrhs, Panel& panel, Shared& shared,
                           Verdict<>& verdict) {
    if constexpr (Kind != Sweep::none) {
      const int n = verdict.n;
      const Factor a = stored.transposed_if(Adjoint);
      for (int k = 0; k < n; k += width, x.first += x.step * width) {
        const auto entry = [&](int i, int j) { return conjugate_if(Adjoint, a(k + i, k + j)); };
        const int own = block::thread();
        const T pivot = Kind == Sweep::general && own < min(width, n - k) ? entry(own, own) : T{1};
        verdict.require_finite(panel.load(n - k, n - k, [&](int i, int j) {
          return i > j || (i == j && Kind == Sweep::general) ? entry(i, j) : T{};
        }));
        verdict.require_nonzero(pivot, x.first + x.step * own);
        if (own < width) shared.divisors[own] = Divisor<T>::of(pivot);
        block::sync();
        const int nonzero =
            Config::permutes_last && Kind == Sweep::unit ? min(nrhs, k + width) : nrhs;
        block::eliminate<Kind, Config::span>(panel, shared.divisors, x, nonzero);
        block::sync();
      }
    }
  }
};

}  // namespace xla_linalg
